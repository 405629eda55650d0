// What the admin API sends, as far as the dashboard reads it, and what a view is.

import type { Child } from "./dom.js";

/** Fetches what it needs, and gives the function that draws it. */
export type View = (page: Page, place: Place) => Promise<Draw>;
export type Draw = (status: Status) => Child[];

export type Query = Record<string, string | null | undefined>;

/** What the page's address asks for: `#view/item?query`. */
export interface Place {
  view: string;
  item: string;
  query: Record<string, string | undefined>;
  /** The timer asks, and not the operator. */
  isRepeat: boolean;
}

export interface Page {
  /** Draws what was last fetched. */
  redraw(): void;
  refresh(): Promise<void>;
  /** Changes the page's address, and shows what is there. */
  go(view: string, query: Query): Promise<void>;
  /** Posts a change, and first asks for the admin token if the gateway wants it. */
  post<T>(route: string, body: object): Promise<T>;
  /** Posts an action, and shows its outcome. */
  act(route: string, body: object): Promise<void>;
}

export interface Status {
  version: string;
  listen: string;
  uptime_seconds: number;
  token_required: boolean;
  signed_in: boolean;
  keys_required: boolean;
  in_flight: number;
  queued: number;
  queue: Waiting[];
  waits: Wait[];
  fleet: object | null;
  providers: Provider[];
  learned: LearnedRule[];
  reloads: { last: { time: string; error: string | null } | null };
  warnings: string[];
}

export interface LearnedRule {
  provider: string;
  model: string;
  quirks: string;
  expires_in_ms: number;
}

export interface Waiting {
  provider: string;
  model: string;
  waiting: number;
  reason: string;
  next_in_ms: number | null;
}

export interface Wait {
  client: string;
  class: string;
  limit: string;
  scope: string;
  waiting: number;
}

export interface Standing {
  name: string;
  state: "ready" | "full" | "resting" | "off";
  in_flight: number;
  holds: Hold[];
  limits: Headroom[];
  budget?: { usd: number; per: string; spent_usd: number; renews_in_ms: number | null };
}

export interface Provider extends Standing {
  keys: Standing[];
  outages: { model: string | null; ends_in_ms: number | null }[];
}

export interface Hold {
  model: string | null;
  cause:
    | "bad_key"
    | "no_credit"
    | "rate_limited"
    | "quota_used_up"
    | "address_throttled"
    | "no_such_model"
    | "breaker_open";
  ends_in_ms: number;
}

export interface Headroom {
  model: string | null;
  account: string | null;
  unit: string;
  window_seconds: number | null;
  limit: number | null;
  remaining: number;
  returns_in_ms: number | null;
  source: "config" | "headers" | "error";
}

export interface Used {
  input_tokens: number;
  cached_tokens: number;
  output_tokens: number;
  cost_usd: number | null;
}

export interface Totals extends Used {
  requests: number;
  errors: number;
  unpriced: number;
}

export interface UsageRow extends Totals {
  /** Only with one dimension. Each dimension also has a field of its own name. */
  name: string | null;
  [dimension: string]: string | number | null;
}

export interface Report {
  since: string | null;
  until: string | null;
  now: string;
  missing_ledgers: { host: string; data_dir: string; last_seen: number }[] | null;
  total: Totals;
  rows: UsageRow[];
}

export interface Point extends Totals {
  time: string;
  duration_ms: { p50: number; p95: number } | null;
  first_token_ms: { p50: number; p95: number } | null;
}

export interface Row extends Used {
  time: string;
  request_id: string;
  client: string | null;
  purpose: string | null;
  route: string | null;
  provider: string | null;
  model: string | null;
  key: string | null;
  status: number;
  attempts: number;
  estimated: boolean;
  queued_ms: number;
  first_token_ms: number | null;
  duration_ms: number;
  error: string | null;
  attempt_log: Attempt[];
  team: string | null;
  user: string | null;
  tags: string[];
  served_model: string | null;
  waited_for: { limit: string; scope: string; started_ms: number; duration_ms: number }[];
  cost_source: string | null;
}

export interface Attempt {
  provider: string;
  model: string;
  key: string;
  verdict: string;
  started_ms: number;
  duration_ms: number;
  status?: number;
  provider_request_id?: string;
}

/** A gateway key or a team. */
export interface Holder {
  name: string;
  source: "store" | "config";
  last_used: string | null;
  class?: string;
  models: string[] | null;
  limits: Record<string, number | string | null>;
  budget: { usd: number; per: "day" | "week" | "month" | "total" } | null;
  spent_usd: number;
  /** Added by the page. */
  unpriced?: number;
  refused: { by: "key" | "team"; until: string | null } | null;
}

export interface GatewayKey extends Holder {
  state: "active" | "expired" | "revoked";
  team?: string;
  last_four: string | null;
  expires: string | null;
  revoked: string | null;
  overlap_ends: string | null;
}

export interface Team extends Holder {
  members: string[];
}

/** Its times are Unix seconds. */
export interface Batch {
  id: string;
  client: string;
  endpoint: string;
  status: string;
  total: number;
  completed: number;
  failed: number;
  created_at: number;
  expires_at: number;
  ended_at: number | null;
  error: string | null;
  waiting_for: string | null;
}
