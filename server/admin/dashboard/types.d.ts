// The admin API's messages as JSON has them; see admin.proto. Empty texts and lists are left out.

type Child = Node | string | false | null | undefined | Child[];
type Tone = "good" | "bad" | "unsure";
type Role = "admin" | "read" | "support" | "billing";

interface Status {
  healthy: boolean;
  alarms?: string[];
  version: string;
  startedAtMs: number;
  nowMs: number;
  policyVersion: string;
  policyLoadedAtMs: number;
  reloadError?: string;
  allowed: number;
  refused: number;
  counters: number;
  counterBytes: number;
  maxCounterBytes: number;
  storedHolders: number;
  storedKeys: number;
  connections: number;
  replicas?: { name: string; version: string; policyVersion: string }[];
  activityFromMs: number;
  allowedActivityFromMs: number;
  role: Role;
  actor: string;
}

interface DeclaredLimit {
  name: string;
  algorithm: string;
  rate?: string;
  unit: string;
  per?: string[];
  routes?: string[];
  shadow: boolean;
  conditional: boolean;
}

interface Policy {
  file: string;
  source?: string;
  version: string;
  limits?: DeclaredLimit[];
  plans?: string[];
}

interface Call {
  apiKey?: string;
  holder?: string;
  keyId?: string;
  org?: string;
  plan?: string;
  subscription?: string;
  ip?: string;
  method?: string;
  path?: string;
  host?: string;
  attributes?: Record<string, string>;
  cost?: Record<string, string>;
}

interface ActivityRow {
  atMs: number;
  lastCallMs: number;
  holder?: string;
  keyId?: string;
  ip?: string;
  allowed: number;
  refused: number;
  cause?: string;
  status: number;
  requestId?: string;
  plan?: string;
  org?: string;
  subscription?: string;
  memberOf?: string;
  others: boolean;
  detail?: string;
  untilMs?: number;
  usedPercent?: number;
  isDescriptor?: boolean;
}

interface Member {
  holder: string;
  allowed: number;
  refused: number;
  spent?: Record<string, number>;
}

interface Activity {
  rows?: ActivityRow[];
  truncated: boolean;
  members?: Member[];
  steps?: ActivityRow[];
  last?: ActivityRow;
  outages?: { fromMs: number; toMs: number }[];
}

interface Budget {
  limit: string;
  counter?: string;
  algorithm: string;
  rate?: string;
  unit: string;
  source?: string;
  used: number;
  cost: number;
  state?: { limit: number; remaining: number; resetMs: number; exceeded: boolean; shadow: boolean };
  skipped?: string;
  sharedBy?: string;
  fromMs: number;
  toMs: number;
  overage?: string;
  balance?: number;
  recorded?: {
    fromMs: number;
    toMs: number;
    used: number;
    prepaid: number;
    included: number;
    overage: number;
    unlimited: boolean;
  };
  bannedUntilMs: number;
}

interface Usage {
  budgets?: Budget[];
  notes?: string[];
}

interface Explanation {
  caller: string;
  decision: {
    outcome: string;
    status: number;
    retryAfterMs: number;
    decidedAtMs: number;
    reason?: string;
    degraded: boolean;
    holder?: string;
    org?: string;
    plan?: string;
  };
  limits?: Budget[];
}

interface Key {
  id?: string;
  prefix?: string;
  created?: string;
  lastUsed?: string;
  expires?: string;
  disabled?: boolean;
  revoked: boolean;
}
interface Account {
  name: string;
  org?: string;
  plan?: string;
  subscription?: string;
  limits?: Record<string, { overage?: string; until?: string }>;
}
interface AccountView {
  account?: Account;
  values?: { field: string; value: string; source: string; hides?: string }[];
  notes?: string[];
  unchanged?: boolean;
}

interface AuditEvent {
  id: number;
  atMs: number;
  type: string;
  actor?: string;
  holder?: string;
  org?: string;
  limit?: string;
  keyId?: string;
  per?: Record<string, string>;
  before?: Record<string, string>;
  after?: Record<string, string>;
  percent?: number;
  used?: number;
  included?: number;
  balance?: number;
  amount?: number;
  grantId?: string;
  untilMs?: number;
  records?: number;
}

interface Replies {
  GetStatus: Status;
  GetPolicy: Policy;
  GetActivity: Activity;
  GetTop: { callers?: ActivityRow[] };
  GetNearest: { callers?: ActivityRow[] };
  GetUsage: Usage;
  Reset: Usage;
  Explain: Explanation;
  GetHolder: AccountView;
  GetOrg: AccountView;
  SetHolder: AccountView;
  SetOrg: AccountView;
  ListHolders: { accounts?: Account[]; nextPageToken?: string };
  ListKeys: { keys?: Key[] };
  ListEvents: { events?: AuditEvent[]; incomplete: boolean };
  Grant: { balance: number; repeated: boolean };
  CreateKey: { apiKey: string };
  RevokeKey: Key;
}

type Ask = <M extends keyof Replies>(method: M, request?: object) => Promise<Replies[M]>;

/** One load of a page. */
interface View {
  /** The path's second part, such as a holder. */
  name: string;
  params: URLSearchParams;
  status: Status;
  policy: Policy;
  /** It ends when the user goes elsewhere. */
  ask: Ask;
}

/** Its parts load side by side, and each shows when it is ready. */
interface Page {
  kind?: string;
  title: string;
  hasSpan?: boolean;
  isStatic?: boolean;
  parts: (Child | Promise<Child>)[];
}

interface Bar {
  atMs: number;
  allowed: number;
  refused: number;
  gap?: string;
  isPartial?: boolean;
}
interface Subject {
  kind: "holder" | "org";
  name: string;
}

/** A budget, with the call that leads to its counter. */
interface FoundBudget extends Budget {
  caller: Call;
}
