//! What a limiter needs to know of the scopes that it guards.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use super::blocked::{Blocked, Check, ScopeLevel};
use super::cost::Cost;
use super::meter::drain_time;
use super::scope::LimitedScope;
use super::shared::SharedScopes;
use super::snapshot::ScopeId;
use super::time::Time;
use super::totals::ClaimId;
use super::turns::Party;
use crate::config::Reset;

/// One owner's scopes, and its policy for choosing among them.
///
/// The limiter does the queueing, the counting and the claims on an arbiter. The `on_` methods let
/// the set keep state of its own, such as breakers.
pub trait ScopeSet: SharedScopes + Send + 'static {
    /// What a request asks for.
    type Demand: Clone + Send;
    /// Which scopes a call counts against, and whatever else the set must remember of the call.
    type Choice: Send;
    /// How a call ended.
    type Outcome<'a>;

    /// The outcome of a permit that is dropped.
    const CANCELLED: Self::Outcome<'static>;
    /// A request passes this limiter on its way to another. So it counts as sent once it has its
    /// permit, and its claim waits for the other limiter's, to share a round trip.
    const IS_FIRST_STAGE: bool;

    /// Who made the request. Parties take turns in the queue.
    fn party(demand: &Self::Demand) -> Party;

    /// Stands for the scopes that a request is kept to, if it can't use all of its line's.
    fn pin(_demand: &Self::Demand) -> Option<u64> {
        None
    }

    /// What a request that joins a line is expected to use.
    fn expected(&self, line: usize, demand: &Self::Demand) -> Cost;

    /// The number of the line that the request waits in. A line never holds up another.
    fn line(&mut self, demand: &Self::Demand) -> Result<usize, Blocked>;

    /// Checks what can be known before it is the request's turn.
    fn precheck(&mut self, line: usize, demand: &Self::Demand) -> Check;

    /// Finds scopes with room, and what the call is expected to use. It takes nothing. `turn` fails
    /// if the request may not go now, whatever room there is.
    fn choose(
        &mut self,
        line: usize,
        demand: &Self::Demand,
        earmarks: &mut Earmarks,
        turn: Check,
    ) -> Result<(Self::Choice, Cost), Blocked>;

    /// What blocks a request that waits behind `first`, which is `blocked`.
    fn blocked_behind(
        &mut self,
        demand: &Self::Demand,
        first: &Self::Demand,
        blocked: Blocked,
    ) -> Blocked;

    /// How long a line that is `blocked` will need to serve `ahead`. It errs on the short side.
    fn drain_time(&mut self, _line: usize, blocked: &Blocked, ahead: Cost) -> Duration {
        drain_time(blocked.cause, ahead)
    }

    /// Whether any limit applies in a line.
    fn is_limited(&mut self, line: usize) -> bool;

    /// Every scope that a call counts against.
    fn limited<'a>(
        &'a mut self,
        choice: &'a Self::Choice,
    ) -> impl Iterator<Item = LimitedScope<'a>>;

    fn scope_id(&self, choice: &Self::Choice, level: ScopeLevel) -> ScopeId;

    /// The calendar by which days and months start. Without one, they roll.
    fn calendar(choice: &Self::Choice) -> Option<&Reset>;

    /// Whether the outcome shows that the call was sent, even if nobody said so.
    fn is_success(outcome: &Self::Outcome<'_>) -> bool;

    /// What a finished call really used.
    fn used(&self, call: &Reservation<Self::Choice>, outcome: &Self::Outcome<'_>) -> Cost;

    /// Called first, each time that the limiter is locked.
    fn on_time(&mut self, now: Time);
    /// A line has started, or has become empty.
    fn on_line(&mut self, _line: usize, _has_waiters: bool) {}
    fn on_reserved(&mut self, _call: &Reservation<Self::Choice>, _demand: &Self::Demand) {}
    fn on_sent(&mut self, call: &mut Reservation<Self::Choice>);
    fn on_settled(&mut self, call: &mut Reservation<Self::Choice>, outcome: Self::Outcome<'_>);
}

/// What has been set aside for one call. It dereferences to the set's choice.
pub struct Reservation<C> {
    /// Calls are numbered, so that a late result can be told from a recent one.
    pub serial: u64,
    /// What the call is expected to use.
    pub cost: Cost,
    pub sent: Option<Time>,
    /// Set if an arbiter counts the call too.
    pub claim: Option<ClaimId>,
    pub choice: C,
}

impl<C> Deref for Reservation<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.choice
    }
}

impl<C> DerefMut for Reservation<C> {
    fn deref_mut(&mut self) -> &mut C {
        &mut self.choice
    }
}

/// Scopes whose tokens are kept for a large request that came first. Without this, a stream of
/// small requests in another line could keep it waiting for ever. Keys and accounts go by their
/// index.
#[derive(Debug, Default)]
pub struct Earmarks {
    pub provider: bool,
    pub accounts: Vec<usize>,
    pub keys: Vec<usize>,
    /// The lines in which a request waits for its share, and why. Others that have had theirs wait
    /// behind it.
    pub shares: Vec<(usize, Blocked)>,
}
