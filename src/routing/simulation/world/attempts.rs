//! One attempt, from its sending to its end.

use super::*;

impl World<'_> {
    pub(super) fn send(&mut self, id: usize) -> Option<()> {
        let now = self.now;
        self.attempt(id)?
            .permit
            .iter_mut()
            .for_each(|permit| permit.sent(time(now)));
        self.watched(id)
            .into_iter()
            .for_each(|call| call.sent = Some(now));
        self.after(10..150, WorldEvent::Arrived(id));
        Some(())
    }

    pub(super) fn reach_provider(&mut self, id: usize) -> Option<()> {
        let now = self.now;
        let SimulatedRequest { input, job, .. } = *self.requests.get(&id)?;
        let tokens = input + OUTPUT;
        let mut reply = SimulatedReply {
            verdict: Verdict::Success,
            quota: None,
        };
        if let Some((call, key)) = self.attempt(id)?.call {
            let account = &mut self.accounts[self.scenario.account(key)];
            match (
                self.scenario.trouble.and_then(|it| it.verdict(now)),
                self.scenario.rule,
            ) {
                (Some(verdict), _) => {
                    (reply.verdict, self.oracle.last_fault) = (verdict, Some(now))
                }
                (None, Some(rule)) => reply = account.call(rule, tokens, now),
                (None, None) => {}
            }
            reply.quota.take_if(|_| !self.scenario.headers);
            let accepted = u64::from(reply.verdict == Verdict::Success);
            account.in_flight += accepted;
            self.report.calls += 1;
            self.report.refused_calls += 1 - accepted;
            if now < self.scenario.length {
                self.report.accepted += accepted;
                self.report.accepted_before_midnight += accepted * u64::from(now < MIDNIGHT);
                self.report.accepted_tokens += accepted * tokens;
                if let Some(job) = job {
                    let (calls, all_tokens) = self.report.by_job.entry(job).or_default();
                    *calls += accepted;
                    *all_tokens += accepted * tokens;
                }
            }
            if let Some(watched) = self.watched(id) {
                watched.arrived = Some(now);
                watched.tokens = accepted * tokens;
                self.oracle.check_limits(call, now);
            }
        }
        let head = self.random.u64(100..600);
        let answer = self.random.u64(self.scenario.answer.clone());
        self.after(head..head + 1, WorldEvent::Head(id));
        if reply.verdict == Verdict::Success {
            self.after(head + answer..head + answer + 1, WorldEvent::End(id));
            self.report.busy += (head + answer).min(self.scenario.length.saturating_sub(now));
        }
        self.attempt(id)?.reply = Some(reply);
        Some(())
    }

    pub(super) fn read_head(&mut self, id: usize) -> Option<()> {
        let now = time(self.now);
        let SimulatedAttempt { permit, reply, .. } = self.attempt(id)?;
        let SimulatedReply { verdict, quota } = *reply.as_ref()?;
        if let Some(permit) = permit {
            permit.observe(quota.as_slice(), now);
        }
        if verdict == Verdict::Success {
            permit.as_mut()?.answering(now);
            return Some(());
        }
        let permit = self.end_attempt(id)?.permit;
        let request = self.requests.get_mut(&id)?;
        match request.failover.as_mut().zip(permit) {
            Some((failover, permit)) => failover.failed(permit, failure(verdict), None, now),
            None if request.attempts == 8 => return self.close(id),
            None => {
                let pause = (250 << request.attempts).min(8 * SECOND);
                return self.set_timer(id, self.now + pause);
            }
        }
        self.poll(id)
    }

    pub(super) fn finish(&mut self, id: usize) -> Option<()> {
        self.watched(id)
            .into_iter()
            .for_each(|call| call.reserved = call.tokens);
        let permit = self.end_attempt(id)?.permit;
        let request = self.remove(id)?;
        self.report.answered += 1;
        if self.scenario.sabotage == Some(Sabotage::LeakALease) && self.report.answered == 5 {
            std::mem::forget(permit);
            return Some(());
        }
        let usage = Usage {
            input: request.input,
            output: OUTPUT,
            ..Usage::default()
        };
        request
            .failover?
            .succeeded(permit?, Some(usage), time(self.now));
        Some(())
    }

    pub(super) fn end_attempt(&mut self, id: usize) -> Option<SimulatedAttempt> {
        self.watched(id)
            .into_iter()
            .for_each(|call| call.ended = true);
        let attempt = self.requests.get_mut(&id)?.attempt.take()?;
        if let (
            Some((_, key)),
            Some(SimulatedReply {
                verdict: Verdict::Success,
                ..
            }),
        ) = (attempt.call, &attempt.reply)
        {
            self.accounts[self.scenario.account(key)].in_flight -= 1;
        }
        Some(attempt)
    }
}
