import type { RequestListener } from 'node:http';

/** Money that is not a call. */
export declare interface AccountEntry {
    id: string;
    time: number;
    tenant: string;
    kind: 'credit' | 'refund';
    /** In the tenant's favour. It is negative only where a refunded receipt was later replaced by a cheaper one. */
    amount: Amount;
    /** For a credit, the caller's own, such as a payment's id. For a refund, the receipt's id. */
    reference: string | null;
    note: string | null;
}

/** `repeated` says that the entry was there already, and nothing was added. */
export declare type AddedEntry = AccountEntry & {
    repeated: boolean;
};

/** An exact amount of US dollars, such as `'0.0249'`: never an exponent, never a trailing zero. */
declare type Amount = string;

/** All that is kept of a key, apart from its hash. Times are epoch milliseconds. */
export declare interface ApiKey {
    id: string;
    tenant: string;
    /** A note on what the key is for. */
    name: string | null;
    /** Whether it sees every tenant, and manages keys and limits. */
    admin: boolean;
    /** Whether it makes, limits and revokes its own tenant's keys. */
    owner: boolean;
    /** The key's last four characters. */
    hint: string;
    created: number;
    revoked: number | null;
    limits: Limits | null;
    expiresAt: number | null;
}

/** One change to a key, a tenant or its account. */
export declare interface AuditEntry {
    id: string;
    time: number;
    /** The id of the admin key that made it, or `cli` or `library`. */
    actor: string;
    action: 'key.created' | 'key.updated' | 'key.revoked' | 'tenant.updated' | 'tenant.erased' | 'credit.added' | 'refund.added';
    tenant: string;
    keyId: string | null;
    /** The settings that it left in force. */
    details: object;
}

export declare interface AuditQuery {
    tenant?: string | undefined;
    /** If omitted, 100. */
    limit?: number | undefined;
    /** The id of the last change of the page before. */
    after?: string | undefined;
}

/** Gives the caller, or nothing for a 401. `key` is from `Authorization: Bearer` or `x-api-key`. */
export declare type Authenticate = (key: string | undefined, headers: Headers) => Caller | null | undefined | Promise<Caller | null | undefined>;

/** What the receipts of a budget's present period leave of it. */
export declare interface Balance {
    spent: Amount;
    /** Null without a budget. */
    remaining: Amount | null;
    /** When the next period begins. Null for a total. */
    resetsAt: number | null;
}

/** Stores every whole block, and matches the longest run of them from the start. */
declare interface BlockPolicy extends CommonRules {
    readonly stores: 'blocks';
    readonly blockTokens: number;
    readonly ttlSeconds: number;
}

/** A request body: a parsed object, JSON text, or its UTF-8 bytes. It is never modified. */
declare type BodyInput = object | string | Uint8Array | ArrayBuffer;

declare interface BrowseQuery extends UsageFilter {
    order: CallOrder;
    offset: number;
    limit: number;
}

/** Whose cache counts are billed: the index's, the engine's own, or the lesser of the two. */
declare const CACHED_FROM: readonly ['index', 'upstream', 'confirmed'];

declare type CachedFrom = (typeof CACHED_FROM)[number];

/** Every failure that cachemeter reports. Branch on `code`; `status` is the HTTP status to answer with. */
declare class CachemeterError extends Error {
    readonly name: string;
    readonly code: ErrorCode;
    readonly status: number;
    readonly param: string | undefined;
    constructor(code: ErrorCode, message: string, details?: ErrorDetails);
}

/** One request on its way through a gateway. End it with `settle` or `abort`. */
declare interface Call<E extends Endpoint = Endpoint> {
    /** The id that its receipt will have. */
    readonly id: string;
    /** The prompt's length in our own tokens. */
    readonly promptTokens: number;
    /** How much of the prompt the index held when the call began. */
    readonly matchedTokens: number;
    /** Provisional usage, from the prompt's own length. Once the call is settled, the receipt's. */
    usage(): Usage<E>;
    /** Says that the reply has begun, which makes the prefix readable. */
    commit(): Promise<void>;
    /** Bills the call, and commits it if that is still owed. A second `settle` returns the first receipt. */
    settle(usage?: object | null, options?: SettleOptions): Promise<Receipt<E>>;
    /** Says that the call failed, or that its client left before any output: it is not billed. After `settle` it does nothing. */
    abort(): void;
    /** The Chat Completions body to send to the engine, as bytes, with every digit and the caller's order of keys. */
    engineBody(options?: EngineOptions): Uint8Array<ArrayBuffer>;
    /** `engineBody` parsed, for an SDK. As in any parsed JSON, a schema's 64-bit integers are rounded. */
    engineRequest(options?: EngineOptions): EngineRequest;
    /** Turns the engine's reply, plain or streamed, into the caller's shape, committing and settling on the way. */
    relay(reply: EngineReply | PromiseLike<EngineReply>, options?: RelayOptions): Promise<Response>;
}

declare const CALL_ORDERS: readonly ['newest', 'oldest', 'cost', 'input', 'lost'];

declare type CallEndpoint = Endpoint | RawEndpoint;

/** Who made a request. */
export declare interface Caller {
    /** Whose cache, history and usage the request belongs to. */
    tenant: string;
    /** Kept with each receipt. */
    keyId?: string | undefined;
    /** Whether the caller may use `/admin` and read `/metrics`. */
    admin?: boolean | undefined;
    /** The limits of `keyId`, which they need. Those of the tenant are kept in the ledger. */
    limits?: Limits | null | undefined;
}

declare type CallOrder = (typeof CALL_ORDERS)[number];

declare interface CallRequest<E extends Endpoint = Endpoint> {
    endpoint: E;
    body: BodyInput;
    /** Whose cache this is. No tenant gets a hit from another's prompt. */
    tenant: string;
    /** When the request began, in epoch milliseconds. If omitted, now. */
    at?: number | undefined;
    /** The receipt's id. If omitted, a new UUID. */
    id?: string | undefined;
    labels?: Record<string, string> | undefined;
}

/**
 * How a billed call ended: its reply was `completed`, its client `cancelled` it after some output, the engine or the
 * gateway `failed` after some output, or its gateway died and the receipt was `recovered` from a provisional one.
 */
declare type CallStatus = 'completed' | 'cancelled' | 'failed' | 'recovered';

export declare interface ChangeOptions {
    /** Who the audit log names. If omitted, `library`. */
    actor?: string | undefined;
}

declare interface ChatUsage {
    prompt_tokens: number;
    completion_tokens: number;
    total_tokens: number;
    prompt_tokens_details: {
        cached_tokens: number;
        cache_write_tokens: number;
    };
    completion_tokens_details: {
        reasoning_tokens: number;
    };
}

declare interface CommonRules extends PromptRules {
    readonly preset: PresetName;
    /** Under this count, scaled to the engine's, nothing is read or written. */
    readonly minTokens: number;
    /** What a cached token costs, as a multiple of the input rate. */
    readonly readMultiple: number;
}

/**
 * Makes one ledger equal to another in all that the other holds. What only the destination holds stays. Gateways may be
 * using either, and it can be run any number of times.
 *
 * ```ts
 * const { receipts } = await copyLedger('cachemeter.db', 'postgres://billing@db/cachemeter')
 * ```
 */
export declare function copyLedger(from: string, to: string, onProgress?: (receipts: number) => void): Promise<CopyResult>;

export declare interface CopyResult {
    /** How many were read from the source, whether or not the destination had them already. */
    keys: number;
    receipts: number;
    source: {
        location: string;
        totals: Totals;
    };
    destination: {
        location: string;
        totals: Totals;
    };
}

/** US dollars. `total` is the sum of the parts. */
declare interface Cost {
    total: Amount;
    /** What the same call would cost at one flat input rate. */
    withoutCache: Amount;
    /** The input that was neither read nor written. */
    input: Amount;
    cacheRead: Amount;
    cacheWrite: Amount;
    output: Amount;
    /** What is not charged by the token: fees for web searches, or the whole of a cost that a router stated. */
    other?: Amount;
}

declare interface CountRequest {
    endpoint: Endpoint;
    body: BodyInput;
    /** Whose tokenized text may be reused. It never changes the count. */
    tenant?: string | undefined;
}

/**
 * Makes a gateway: the three endpoints over engines that speak Chat Completions, with keys and a usage log.
 *
 * @example
 * ```ts
 * const gateway = await createGateway({ upstream: { urls: ['http://127.0.0.1:8000/v1'] } })
 * if (gateway.firstKey) console.log(`Your key: ${gateway.firstKey}`)
 * createServer(gateway.listener).listen(8787, '127.0.0.1')
 * ```
 */
export declare function createGateway(options: GatewayOptions): Promise<Gateway>;

export declare interface CreateKeyOptions extends ChangeOptions {
    /** Asking again with the same one gives the same key. Whoever knows it and the ledger's secret can derive the key. */
    idempotencyKey?: string | undefined;
}

export declare interface CreditRequest {
    /** US dollars. */
    amount: string | number;
    reference?: string | null | undefined;
    note?: string | null | undefined;
}

/** One of a list of prices. */
declare interface DatedPrice extends Price {
    /** When it starts, such as `2027-02-01` (UTC) or `2027-02-01T00:00+01:00`. The earliest price also holds before that. */
    from?: string | undefined;
}

declare type Endpoint = (typeof ENDPOINTS)[number];

declare interface EndpointReceipt<E extends CallEndpoint> {
    id: string;
    /** When the request began, in epoch milliseconds. */
    time: number;
    tenant: string;
    model: string;
    endpoint: E;
    status: CallStatus;
    labels: Record<string, string>;
    /** The prompt's length in our own tokens, and how much of it the index held. */
    promptTokens: number;
    matchedTokens: number;
    /** What is billed. `billed` is the input charge in tokens at the input rate, plus the output. */
    tokens: TokenCounts & {
        billed: number;
    };
    /** The index's cache counts, whichever were billed. */
    predicted: {
        cacheRead: number;
        cacheWrite: number;
    };
    /** The engine's counts. Null is unknown. */
    reported: {
        input: number | null;
        cacheRead: number | null;
        cacheWrite: number | null;
    };
    /** Whose cache count was billed: ours alone, the engine's, or ours as `confirmed` by the engine's. */
    cachedFrom: CachedFrom;
    /** Whether a count is neither the engine's nor from the model's own tokenizer and template. */
    estimated: boolean;
    /** Whether the shared store was out of reach, so that this node's own index served. */
    degraded: boolean;
    missReason: MissReason;
    /** Where and why the call missed, with no prompt text. Left out where nothing was missed. */
    miss?: {
        cause: Exclude<MissReason, 'none'>;
        path: string | null;
        offset: number | null;
        lostTokens: number;
    };
    /** Null for a model without a price, as `cost` is unless a router stated it. */
    rates: Rates | null;
    cost: Cost | null;
    /** The model that a provider's reply named, where that is not the one that was asked for. */
    servedModel?: string;
    /** What the cost leaves out or takes for granted, in whole sentences. Left out where there is nothing to say. */
    notes?: string[];
    /** From the gateway, for its operator: the URL that served the call, with `#` and the rank where it has several. */
    replica?: string;
    /** How long the call waited for that replica, and how long after its arrival the first bytes of its reply came. */
    queueMs?: number;
    firstTokenMs?: number;
    /** In the request's own shape. */
    usage: Usage<E extends Endpoint ? E : 'chat'>;
}

declare const ENDPOINTS: readonly ['chat', 'responses', 'messages'];

/** The kinds that OpenAI's SDK knows. Any other that the caller sent, such as `video_url`, passes too. */
declare type EngineContent = {
    type: 'text';
    text: string;
} | {
    type: 'image_url';
    image_url: {
        url: string;
        detail?: 'auto' | 'low' | 'high';
    };
} | {
    type: 'input_audio';
    input_audio: {
        data: string;
        format: 'wav' | 'mp3';
    };
} | {
    type: 'file';
    file: {
        file_data?: string;
        file_id?: string;
        filename?: string;
    };
};

declare interface EngineOptions {
    /** The engine's name for the model. If omitted, the caller's. */
    model?: string | undefined;
    /**
     * True says that the engine honours `cache_salt`, so that tenants need no tag. False is for a host that refuses fields
     * it does not know, such as that one. If omitted, both the salt and the tag are sent.
     */
    cacheSalt?: boolean | undefined;
}

/** An engine's HTTP reply, from `fetch` or from undici's `request`. */
declare type EngineReply = Response | RawEngineReply;

/** A Chat Completions request, which OpenAI's SDK takes as it is. */
declare interface EngineRequest {
    model: string;
    messages: EngineRequestMessage[];
    tools?: EngineTool[];
    stream?: true;
    cache_salt?: string;
    [field: string]: unknown;
}

declare type EngineRequestMessage = Record<string, unknown> & ({
    role: 'system';
    content: string;
} | {
    role: 'user';
    content: string | EngineContent[];
} | {
    role: 'assistant';
    content: string;
    reasoning_content?: string;
    tool_calls?: EngineToolCall[];
} | {
    role: 'tool';
    content: string;
    tool_call_id: string;
});

declare type EngineTool = {
    type: 'function';
    function: {
        name: string;
        description?: string;
        parameters: Record<string, unknown>;
        strict?: boolean;
    };
};

declare type EngineToolCall = {
    id: string;
    type: 'function';
    function: {
        name: string;
        arguments: string;
    };
};

export declare interface EntryQuery {
    reference?: string | undefined;
    /** If omitted, 100. */
    limit?: number | undefined;
    /** The id of the last entry of the page before. */
    after?: string | undefined;
}

/** How many were removed. */
export declare interface Erasure {
    keys: number;
    receipts: number;
}

declare type ErrorCode = keyof typeof STATUS_BY_CODE;

declare interface ErrorDetails {
    /** The HTTP status that fits, where the code's usual one does not. */
    status?: number | undefined;
    /** The field at fault, such as `messages[2].content`. */
    param?: string | undefined;
    cause?: unknown;
}

export declare const EVENT_TYPES: readonly ['receipt', 'entry', 'budget.threshold', 'balance.low'];

/** What a webhook can be sent. */
export declare type EventType = (typeof EVENT_TYPES)[number];

/** An engine that speaks Chat Completions. */
export declare interface FallbackOptions {
    /** The base URL of each replica, such as `http://127.0.0.1:8000/v1`. */
    urls: string[];
    /** The engine's name for the model. If omitted, the name that the caller asked for. */
    model?: string | undefined;
    /** The environment variable that holds the engine's key. */
    apiKeyEnv?: string | undefined;
    /**
     * True says that the engine honours `cache_salt`, so that tenants need no tag. False leaves the field out, for a host
     * that rejects it. If omitted, as the engine says of itself.
     */
    cacheSalt?: boolean | undefined;
    /** The longest that the engine may stay silent, before its reply or within it. If omitted, 600. */
    timeoutSeconds?: number | undefined;
}

export declare interface Gateway {
    /** Answers a `Request`. It also takes a URL and options, so that it can be an SDK's `fetch`. */
    readonly fetch: (input: Request | URL | string, init?: RequestInit | object) => Promise<Response>;
    /** The same routes for `node:http`'s `createServer`, which is the faster way in. */
    readonly listener: RequestListener;
    /** The admin key that this start made, if the ledger had never held a key. It cannot be had again. */
    readonly firstKey: string | undefined;
    /** Change the models through the gateway's own `configure`, which also knows their engines. */
    readonly meter: Pick<Meter, 'models' | 'clear' | 'countTokens' | 'tokenize'>;
    readonly ledger: Ledger;
    /** Replaces the models and their engines, all or nothing. Open calls keep their rates and their engine. */
    configure(settings: ServedModels): Promise<void>;
    /** Refuses new calls and waits for the open ones. After `drainSeconds` (30) it cuts them and bills what was served. */
    close(options?: {
        drainSeconds?: number | undefined;
    }): Promise<void>;
}

/** A pino logger fits. No prompt text is passed to it. */
export declare interface GatewayLog {
    debug(fields: object, message: string): void;
    info(fields: object, message: string): void;
    warn(fields: object, message: string): void;
    error(fields: object, message: string): void;
}

export declare interface GatewayOptions extends GatewaySettings {
    /** Takes the place of the ledger's keys. */
    authenticate?: Authenticate | undefined;
    /** Sees each receipt once it is in the ledger. The reply's end waits for it, and its failure is only logged. */
    onReceipt?: ((receipt: Receipt) => unknown) | undefined;
    /** If omitted, warnings and errors go to standard error as JSON lines. */
    log?: GatewayLog | undefined;
}

/** The gateway's options that JSON can hold. */
export declare interface GatewaySettings extends ServedModels {
    /** `'memory'` or a Redis URL. */
    store?: string | undefined;
    /** An SQLite path, `':memory:'` or a PostgreSQL URL. If omitted, `cachemeter.db`. */
    ledger?: string | undefined;
    /** The folder where receipts wait while PostgreSQL is down. If omitted, `CACHEMETER_SPOOL`, or `cachemeter-spool`. */
    spool?: string | undefined;
    /** How long known keys keep working while the ledger cannot be asked about them. If omitted, 3600. */
    keyGraceSeconds?: number | undefined;
    history?: HistoryOptions | undefined;
    /** Receipts older than this many days are deleted, and their totals kept. If omitted, none is. */
    retentionDays?: number | undefined;
    /** Where receipts, entries and warnings are sent. */
    webhooks?: WebhookOptions[] | undefined;
    /** The hosts that media URLs may name, such as `cdn.example.com` or `*.example.com`. If omitted, only `data:` URLs pass. */
    mediaHosts?: string[] | undefined;
    /** The origins whose pages may call the API, such as `https://app.example.com`. If omitted, none. */
    corsOrigins?: string[] | undefined;
    /** The bytes of all request bodies in progress. A tenant gets half of what the others leave. If omitted, 256 MiB. */
    maxInflightBytes?: number | undefined;
    /** How long a body may take to arrive. If omitted, 60. */
    uploadTimeoutSeconds?: number | undefined;
    /** How long a client may leave a reply unread. If omitted, 120. */
    readTimeoutSeconds?: number | undefined;
    maxMemoryBytes?: number | undefined;
    maxThreads?: number | undefined;
}

export declare type Group<G extends Grouping = Grouping> = Pick<GroupValues, G> & Totals;

export declare type Grouping = (typeof GROUPINGS)[number] | `label:${string}`;

export declare const GROUPINGS: readonly ['tenant', 'model', 'keyId', 'missReason', 'status', 'minute', 'hour', 'day', 'month'];

/** What a group's receipts share. Periods are given by their start in epoch milliseconds. */
export declare interface GroupValues {
    tenant: string;
    model: string;
    keyId: string | null;
    missReason: MissReason;
    status: CallStatus | null;
    minute: number;
    hour: number;
    day: number;
    month: number;
    /** Null for the calls without that label. */
    [label: `label:${string}`]: string | null;
}

/** How long, and how much of, the Responses history is kept. */
export declare interface HistoryOptions {
    /** If omitted, 3600. */
    ttlSeconds?: number | undefined;
    /** Over all tenants, in this process. 0 keeps nothing. If omitted, 128 MiB. */
    maxBytes?: number | undefined;
}

declare type JsonObject = Record<string, unknown>;

export declare interface KeyChanges extends LimitChanges {
    name?: string | null | undefined;
    admin?: boolean | undefined;
    owner?: boolean | undefined;
}

export declare interface KeyRequest extends KeyChanges {
    tenant: string;
}

/**
 * How a system message after the first turn reaches the engine: as it is, as a user turn (where the template would
 * move, drop or refuse it), or joined to the user turn beside it (where the template wants roles to alternate).
 */
declare type LaterSystem = 'system' | 'user' | 'joined';

/** Keys and the usage log. */
export declare interface Ledger {
    /** Where it is, without any password. */
    readonly location: string;
    /** A random value that all nodes on this ledger share. It seals dashboard sessions. */
    readonly secret: string;
    /** False while receipts cannot be stored, when new calls should be refused. It recovers by itself. */
    readonly healthy: boolean;
    status(): LedgerStatus;
    /** Resolves once the receipt is on disk. A second receipt with the same id is ignored, unless the first is `recovered`. */
    append(receipt: StoredReceipt, keyId?: string | null): Promise<void>;
    /** The receipt with this id, if there is one and it is this tenant's. */
    find(id: string, filter?: {
        tenant?: string | undefined;
    }): Promise<LedgerEntry | undefined>;
    list(query?: UsageQuery): Promise<UsagePage>;
    /** Every matching receipt, newest first, a page at a time. */
    scan(filter?: UsageFilter): AsyncIterable<LedgerEntry[]>;
    /** Pages of calls in any order, and misses by cause. */
    readonly browser: {
        page(query: BrowseQuery): Promise<LedgerEntry[]>;
        missTotals(filter: UsageFilter): Promise<MissTotal[]>;
    };
    totals(filter?: UsageFilter): Promise<Totals>;
    totalsBy<G extends Grouping>(groupings: readonly G[], filter?: UsageFilter): Promise<Group<G>[]>;
    /** The key with this secret, unless it is unknown, revoked or expired. Known keys are checked in memory. */
    authenticate(secret: string): Promise<ApiKey | undefined>;
    createKey(request: KeyRequest, options?: CreateKeyOptions): Promise<NewKey>;
    /** Creates a key only if there has never been one. Of nodes that start at once, one gets it. */
    createFirstKey(request: KeyRequest): Promise<NewKey | undefined>;
    /** Oldest first, revoked keys included. */
    listKeys(filter?: {
        tenant?: string | undefined;
    }): Promise<ApiKey[]>;
    /** This and the next two take an id or the key itself, and throw `not_found`. */
    getKey(id: string): Promise<ApiKey>;
    updateKey(id: string, changes: KeyChanges, options?: ChangeOptions): Promise<ApiKey>;
    revokeKey(id: string, options?: ChangeOptions): Promise<ApiKey>;
    /** Any name is a tenant, with no limits until it is given some. */
    getTenant(name: string): Promise<Tenant>;
    /** Whether it has a key, a setting, a credit or a receipt. */
    hasTenant(name: string): Promise<boolean>;
    /** Those with a key, a setting or a credit. */
    listTenants(): Promise<Tenant[]>;
    updateTenant(name: string, changes: TenantChanges, options?: TenantChangeOptions): Promise<Tenant>;
    /** Removes its keys, settings, entries, receipts and totals. Each running gateway then drops its stored responses and cached text. */
    eraseTenant(name: string, options?: ChangeOptions): Promise<Erasure>;
    /** What a tenant, or one of its keys, has spent in the present period of `limits`. */
    balance(of: {
        tenant: string;
        keyId?: string | undefined;
    }, limits: Limits | null): Promise<Balance>;
    /** Makes a tenant prepaid. While other gateways run, its first credit takes three seconds to hold on all of them. */
    addCredit(tenant: string, credit: CreditRequest, options?: ChangeOptions): Promise<AddedEntry>;
    /** Gives back the cost of the call with this id, once. */
    refund(id: string, options?: ChangeOptions & {
        note?: string | null | undefined;
    }): Promise<AddedEntry>;
    /** Its credits and refunds, less its receipts since the first credit. Null for a tenant that is not prepaid. */
    prepaidBalance(tenant: string): Promise<Amount | null>;
    /** Newest first. */
    listEntries(tenant: string, query?: EntryQuery): Promise<AccountEntry[]>;
    /** `month` is such as `2027-01`. If omitted, the present one. */
    statement(tenant: string, month?: string): Promise<Statement>;
    /** Newest first. */
    audit(query?: AuditQuery): Promise<AuditEntry[]>;
    /** Deletes the receipts of the whole days before a time, keeps their totals, and says how many there were. */
    prune(before: number): Promise<number>;
    /** The time before which only totals are left. 0 if nothing was ever pruned. */
    prunedBefore(): Promise<number>;
    /** Waits for the receipts that are being written. */
    close(): Promise<void>;
}

/** A receipt, with the id of the key that made the call. */
export declare type LedgerEntry = StoredReceipt & {
    keyId: string | null;
    status: CallStatus | null;
};

/** A pino logger fits. */
export declare interface LedgerLog {
    info(message: string): void;
    warn(message: string): void;
}

export declare interface LedgerOptions {
    /** Whether to create a ledger that does not exist yet. If omitted, true. */
    create?: boolean | undefined;
    /** The folder where receipts wait for PostgreSQL, or false for none. If omitted, `CACHEMETER_SPOOL`, or `cachemeter-spool`. */
    spool?: string | false | undefined;
    /** How long known keys keep working while the database cannot be asked about them. If omitted, an hour. */
    keyGraceSeconds?: number | undefined;
    /** Receipts are pruned once they are this many days old. If omitted, never. */
    retentionDays?: number | undefined;
    /** Hears of each outage and recovery. */
    log?: LedgerLog | undefined;
}

export declare interface LedgerStatus {
    /** Whether receipts can be stored. */
    healthy: boolean;
    /** Receipts that wait on local disk for PostgreSQL. */
    spooled: number;
    /** What is wrong, if anything is. */
    problem: string | null;
}

declare interface Lifetime {
    readonly seconds: number;
    /** What a written token costs, as a multiple of the input rate. */
    readonly writeMultiple: number;
}

/** What is left out stays as it is, and null removes it. `limits` are replaced whole. */
export declare interface LimitChanges {
    limits?: Limits | null | undefined;
    /** Epoch milliseconds, an ISO 8601 time, or a span from now such as `30d`. */
    expiresAt?: number | string | null | undefined;
}

/** What a tenant or a key may use. Where both have limits, both apply. */
export declare interface Limits {
    /** US dollars in each `period`, such as `'25.00'`. */
    spend?: string | undefined;
    /** A day or a month in UTC. If omitted, `total`. */
    period?: Period | undefined;
    /** Calls in progress at once. */
    concurrency?: number | undefined;
    requestsPerMinute?: number | undefined;
    /** Billed tokens, so cached ones count at their discount. */
    tokensPerMinute?: number | undefined;
    /** The models that may be called. A `*` stands for any text. */
    models?: string[] | undefined;
}

/** Stores the prefix up to each marker, and matches the deepest stored prefix near one. */
declare interface MarkerPolicy extends CommonRules {
    readonly stores: 'markers';
    /** Whose rules place the markers and say what too many of them mean. */
    readonly markerRules: 'anthropic' | 'openai';
    readonly maxMarkers: number;
    /** How many positions a marker reaches back, its own included. */
    readonly lookback: number;
    /** By the `ttl` that a marker names. The first serves a marker that names none. */
    readonly lifetimes: Readonly<Record<string, Lifetime>>;
}

/** The part of a call's counts that is of one modality. `input` includes `cacheRead`. */
declare type MediaCounts = Partial<Record<Modality, Pick<TokenCounts, 'input' | 'cacheRead' | 'output'>>>;

declare type MediaKind = 'image' | 'audio' | 'file';

declare interface MediaPrice {
    input?: number | string | undefined;
    cachedInput?: number | string | undefined;
    output?: number | string | undefined;
}

declare interface MessagesUsage {
    /** Only what was neither read from the cache nor written to it. */
    input_tokens: number;
    cache_read_input_tokens: number;
    cache_creation_input_tokens: number;
    cache_creation: {
        ephemeral_5m_input_tokens: number;
        ephemeral_1h_input_tokens: number;
    };
    output_tokens: number;
    output_tokens_details: {
        thinking_tokens: number;
    };
    server_tool_use: null;
    service_tier: null;
    inference_geo: null;
    speed: null;
}

declare interface Meter {
    /** Looks the request's prefix up. It stores nothing until the call commits. */
    begin<E extends Endpoint>(request: CallRequest<E>): Promise<Call<E>>;
    /** `begin`, `commit` and `settle` in one, for a call that is over. */
    record<E extends Endpoint>(request: RecordRequest<E>): Promise<Receipt<E>>;
    /** Counts a request as the engine would. It warms no cache. */
    countTokens(request: CountRequest): Promise<TokenCount>;
    /** The ids of a text. No special token is added, and the spelling of one is plain text. */
    tokenize(request: {
        model?: string | undefined;
        text: string;
    }): Promise<Uint32Array>;
    /** Takes now the few megabytes that each tokenizing thread needs, and would otherwise take at its first text. */
    warmUp(): Promise<void>;
    /** Each configured model with its policy and rates. */
    models(): ModelInfo[];
    /** Replaces the models. New prices keep the cache, and open calls keep their rates. */
    configure(settings: ModelSettings): Promise<void>;
    /** Forgets prefixes, as after an engine's restart. Leave either out to mean all. */
    clear(scope?: {
        model?: string | undefined;
        tenant?: string | undefined;
    }): Promise<void>;
    /** Frees the meter's memory and connections. Calls that are open can still be settled. */
    close(): Promise<void>;
}

/** Why a call read less from the cache than an earlier call might have let it: the one list of causes. */
declare const MISS_REASONS: readonly [
/** Nothing was missed. */
'none', 
/** No earlier request looks like this one. */
'first_seen', 'model_changed', 'setting_changed', 'tools_reordered', 'tools_changed', 'system_changed', 'history_edited', 'history_trimmed', 'below_minimum', 'no_marker', 'marker_on_varying_part', 'beyond_lookback', 'expired', 
/** The prefix was stored and had not expired, but the index has dropped it. */
'evicted', 
/** The request only grew, but the chat template renders its earlier part anew. */
'template_changed', 
/** The index matched, and the engine or the provider reused less. */
'upstream_miss', 'timestamp', 'identifier', 'key_order', 
/** The same lines, blocks or turns came in another order. */
'content_reordered', 
/** In the messages, text that is the same every time stands behind text that varies. */
'varying_prefix', 
/** The model's policy is `none`. */
'cache_off', 
/** The last marker stands before text that is sent again, such as the history. */
'marker_too_early', 
/** It was sent before the reply of the call that stored its prefix had begun. */
'concurrent'];

declare type MissReason = (typeof MISS_REASONS)[number];

/** The misses of one cause. Its place is the one that lost the most tokens. */
declare interface MissTotal {
    cause: Exclude<MissReason, 'none'>;
    path: string | null;
    offset: number | null;
    /** How many different paths it has. */
    places: number;
    calls: number;
    lostTokens: number;
    /** Null where none of the calls had a price. */
    lostCost: Amount | null;
}

declare const MODALITIES: readonly ['audio', 'image', 'video'];

declare type Modality = (typeof MODALITIES)[number];

declare interface ModelInfo {
    /** Its name, or a pattern such as `'*'`. */
    id: string;
    policy: Policy;
    rates: Rates | null;
    cachedFrom: CachedFrom;
    /** False for the embedded o200k vocabulary. */
    ownTokenizer: boolean;
    hasTemplate: boolean;
}

declare interface ModelOptions extends ModelTerms {
    /** A Hugging Face id, a folder or a file. If omitted, the embedded o200k vocabulary. */
    tokenizer?: TokenizerSource | undefined;
    /** Jinja source, or the path of a file that holds it. If omitted, the template that comes with the tokenizer. */
    chatTemplate?: string | undefined;
    /** The size of the engine's real cache, over all tenants. */
    capacityTokens?: number | undefined;
    /** How many tokens each image, sound and file counts as. */
    mediaTokens?: {
        [Kind in MediaKind]?: number | undefined;
    } | undefined;
    /** If omitted, found by trying the template, and `user` without one. */
    laterSystem?: LaterSystem | undefined;
    /** The most tokens that the engine takes in one call. If omitted, as the engine says of itself. */
    contextTokens?: number | undefined;
    /** What the model reads beside text. Other media become a notice. If omitted, as the engine says of itself. */
    modalities?: ('image' | 'audio')[] | undefined;
    /** Where a tool that a search has loaded goes: after the other tools, or into the history. If omitted, by the engine. */
    loadedTools?: 'tools' | 'history' | undefined;
    /** What a gateway serves it on. If omitted, all, but `completions` only on an engine that honours `cache_salt`. */
    endpoints?: CallEndpoint[] | undefined;
    /** Members that a gateway adds to its entry in OpenRouter's list, such as `hugging_face_id`. */
    openRouter?: Record<string, unknown> | undefined;
}

/** What `configure` can replace. */
declare interface ModelSettings {
    /** By name; `'*'` matches every other model. If omitted, any model, with the defaults and no price. */
    models?: Record<string, ModelOptions> | undefined;
    /** Gives the terms of a model that only `'*'` matches, such as a list price. What `'*'` itself sets wins. */
    termsFor?: ((model: string) => OfferedTerms | undefined) | undefined;
}

/** How a model caches and what it costs. */
declare interface ModelTerms {
    /** A list changes the price at each `from`. A call pays the one of the time when it began. */
    price?: Price | DatedPrice[] | undefined;
    cache?: PresetName | PolicyOptions | undefined;
    cachedFrom?: CachedFrom | undefined;
}

/** The only time that the secret can be seen. */
export declare type NewKey = ApiKey & {
    secret: string;
};

declare interface NoCachePolicy extends CommonRules {
    readonly stores: 'nothing';
}

declare interface OfferedTerms extends ModelTerms {
    price?: Price | undefined;
    /** The price of one call, such as a long-context tier's. Give the same object for the same price, or null for none. */
    priceFor?: ((call: PricedCall) => Price | null) | undefined;
    /** Whether a provider serves the model, so that a cache count which its usage leaves out is 0. */
    hosted?: boolean | undefined;
}

/**
 * Opens the keys and the usage log in an SQLite file or a PostgreSQL database.
 *
 * ```ts
 * const ledger = await openLedger('usage.db')
 * await ledger.append(await meter.record({ endpoint: 'chat', body, tenant: 'acme' }))
 * console.log((await ledger.totals({ tenant: 'acme' })).cost.total)
 * await ledger.close()
 * ```
 */
export declare function openLedger(location?: string, options?: LedgerOptions): Promise<Ledger>;

declare type OutputItem = JsonObject & {
    readonly id: string;
    readonly type: string;
};

export declare type Period = (typeof PERIODS)[number];

export declare const PERIODS: readonly ['day', 'month', 'total'];

declare type Policy = BlockPolicy | MarkerPolicy | NoCachePolicy;

/** A policy that starts from a preset: `{ preset: 'automatic', blockTokens: 16, ttlSeconds: 3600 }`. */
declare interface PolicyOptions {
    /** If omitted, `automatic`. */
    preset?: PresetName | undefined;
    order?: Section[] | undefined;
    minTokens?: number | undefined;
    readMultiple?: number | undefined;
    /** For a policy that stores blocks. */
    blockTokens?: number | undefined;
    ttlSeconds?: number | undefined;
    /** For a policy that stores up to markers. */
    maxMarkers?: number | undefined;
    lookback?: number | undefined;
    lifetimes?: Record<string, Lifetime> | undefined;
}

declare const PRESET_NAMES: readonly ['automatic', 'explicit', 'none', 'anthropic', 'openai'];

declare type PresetName = (typeof PRESET_NAMES)[number];

/** US dollars per million tokens, as numbers or decimal strings. */
declare interface Price {
    input: number | string;
    output: number | string;
    /** If omitted, the input rate times the policy's `readMultiple`. */
    cachedInput?: number | string | undefined;
    /** By lifetime, such as `{ '1h': 6 }`. If omitted, the input rate times that lifetime's `writeMultiple`. */
    cacheWrite?: Record<string, number | string> | undefined;
    /** For the tokens that a provider reports as audio, image or video. If omitted, the rates of text. */
    media?: {
        [Kind in Modality]?: MediaPrice | undefined;
    } | undefined;
    /** US dollars per thousand of the provider's own web searches. */
    webSearches?: number | string | undefined;
}

/** What a call's price may depend on. */
declare interface PricedCall {
    at: number;
    /** The prompt's tokens. */
    input: number;
    request: Record<string, unknown>;
    /** What the provider's reply named, where it did. It wins over the request. */
    served?: Pick<Served, 'model' | 'tier' | 'speed' | 'region' | 'host'> | undefined;
    /** Puts a sentence on the call's receipt, such as one on a surcharge that the price leaves out. */
    note?: ((sentence: string) => void) | undefined;
}

/** What a policy says about turning a conversation into a prompt. */
declare interface PromptRules {
    /** An engine's prompt is what is forwarded to it. A provider's is what it was sent. */
    readonly servedBy: 'engine' | 'provider';
    readonly stores: 'blocks' | 'markers' | 'nothing';
    readonly order: readonly Section[];
    /** The settings that count as a change at the very start, or from a section on. */
    readonly settings: Readonly<Partial<Record<'start' | Section, readonly SettingName[]>>>;
    /** Whether tool arguments compare by value or as sent. */
    readonly arguments: 'value' | 'sent';
    /** Whether reasoning from before the newest user turn stays in the prompt. */
    readonly keepsReasoning: boolean;
}

/** US dollars per million tokens. */
declare interface Rates {
    readonly input: Amount;
    /** Null for a model that caches nothing. */
    readonly cachedInput: Amount | null;
    /** By lifetime. Empty where writing costs nothing extra. */
    readonly cacheWrite: Readonly<Record<string, Amount>>;
    readonly output: Amount;
}

/** What a gateway serves beside the three conversation endpoints. Their `usage` has the shape of Chat's. */
declare const RAW_ENDPOINTS: readonly ['completions', 'embeddings', 'rerank'];

declare type RawEndpoint = (typeof RAW_ENDPOINTS)[number];

/** The result of undici's `request`, or the same with a body that has been read. */
declare interface RawEngineReply {
    readonly statusCode: number;
    readonly headers: Readonly<Record<string, string | string[] | undefined>>;
    readonly body: Uint8Array | (AsyncIterable<Uint8Array> & {
        destroy(): unknown;
    });
}

/** One call's bill, as plain JSON. A test of its `endpoint` tells the shape of its `usage`. */
declare type Receipt<E extends CallEndpoint = CallEndpoint> = {
    [Each in E]: EndpointReceipt<Each>;
}[E];

declare interface RecordRequest<E extends Endpoint = Endpoint> extends CallRequest<E> {
    /** The engine's or provider's usage in its own shape, or the whole reply that holds it. */
    usage?: object | null | undefined;
}

declare interface RelayOptions extends ReplyOptions {
    /** Aborted when the client leaves. Give the same signal to the engine's request. */
    signal?: AbortSignal | {
        readonly aborted: boolean;
    } | undefined;
    /** Called once, when the call is over. */
    onEnd?: ((outcome: RelayOutcome) => void) | undefined;
}

/** How a relayed call ended. */
declare interface RelayOutcome {
    /** Absent if the call was not billed, or its receipt not delivered. */
    readonly receipt?: Receipt | undefined;
    /** What failed, with any detail that the client was not shown in its `cause`. */
    readonly error?: CachemeterError | undefined;
    /** Whether the client left before the end. */
    readonly left: boolean;
}

declare interface ReplyOptions {
    /** How long a stream may be silent before a ping. If omitted, 15 seconds. */
    pingMs?: number | undefined;
    /** For the Response object to repeat, where you replaced `previous_response_id` with its history. */
    previousResponseId?: string | undefined;
    /** Sees the finished Response object of a Responses call. The final event waits for a promise that it returns. */
    onResponse?: ((response: ResponseObject) => unknown) | undefined;
}

/** What an engine said. Null is unknown, never zero. */
declare type ReportedCounts = {
    [Name in keyof TokenCounts]: TokenCounts[Name] | null;
} & {
    served?: Served;
};

/** A Response object, as the client gets it. */
declare type ResponseObject = JsonObject & {
    readonly id: string;
    readonly status: string;
    readonly store: boolean;
    readonly output: readonly OutputItem[];
};

declare interface ResponsesUsage {
    input_tokens: number;
    input_tokens_details: {
        cached_tokens: number;
        cache_write_tokens: number;
    };
    output_tokens: number;
    output_tokens_details: {
        reasoning_tokens: number;
    };
    total_tokens: number;
}

declare type Section = (typeof SECTIONS)[number];

declare const SECTIONS: readonly ['system', 'tools', 'messages'];

/** What a provider's reply says of its price, beyond the token counts. */
declare interface Served {
    model?: string | undefined;
    /** Such as `flex`, `priority` or `batch`. */
    tier?: string | undefined;
    speed?: string | undefined;
    region?: string | undefined;
    /** The provider's URL or name, which tells a reseller from the model's maker. */
    host?: string | undefined;
    /** US dollars, where a router says what it charged. */
    statedCost?: string | undefined;
    media?: MediaCounts | undefined;
    webSearches?: number | undefined;
    /** The provider's inner requests. Their sum is the bill, and the outer counts are only some of them. */
    iterations?: readonly Readonly<ReportedCounts>[] | undefined;
    /** Set for a request that was never sent as it stands, whose cache counts only the index can give. */
    cacheUnknown?: boolean | undefined;
    /** The name of a cache count that the usage holds and that no reader knows. */
    unknownCount?: string | undefined;
}

export declare interface ServedModelOptions extends ModelOptions {
    /** If omitted, the gateway's own `upstream`. */
    upstream?: UpstreamOptions | undefined;
}

/** What a running gateway can replace. */
export declare interface ServedModels {
    /** By name; `'*'` matches every other model. If omitted, the models that `upstream` lists, with no price. */
    models?: Record<string, ServedModelOptions> | undefined;
    /** The engine of every model that names none. */
    upstream?: UpstreamOptions | undefined;
}

declare const SETTING_NAMES: readonly ['templateKwargs', 'thinkingSwitch', 'engineToolChoice', 'engineFields', 'effort', 'thinking', 'toolChoice', 'outputFormat', 'speed', 'citations', 'images', 'webSearch', 'cacheKey'];

declare type SettingName = (typeof SETTING_NAMES)[number];

declare interface SettleOptions {
    /** Set when `usage` holds a count of your own, such as the output of a stream that was cut. */
    estimated?: boolean | undefined;
    /** For a stream that ended early: its client `cancelled` it, or the engine `failed`. If omitted, `completed`. */
    status?: Exclude<CallStatus, 'recovered'> | undefined;
}

export declare interface Statement {
    tenant: string;
    /** Such as `2027-01`, in `timeZone`, which is from `from` up to `to`. */
    month: string;
    timeZone: string;
    from: number;
    to: number;
    lines: StatementLine[];
    /** The sum of the lines: the month's calls less its refunds. */
    total: string;
    /** What the same calls would have cost more without the cache, in whole cents. */
    saved: string;
    calls: number;
    unpricedCalls: number;
    /** The month's credits and refunds, oldest first. */
    entries: AccountEntry[];
    /** Exact. Null for a tenant that was not prepaid. */
    balance: {
        opening: Amount;
        closing: Amount;
    } | null;
}

export declare interface StatementLine {
    /** Null for refunds. */
    model: string | null;
    kind: 'input' | 'cached_input' | 'cache_write' | 'output' | 'other' | 'refund';
    tokens: number | null;
    /** US dollars per million tokens. */
    rate: Amount | null;
    /** Whole cents, such as `'12.30'`. */
    amount: string;
}

declare const STATUS_BY_CODE: {
    readonly invalid_json: 400;
    readonly invalid_request: 400;
    readonly invalid_usage: 400;
    /** The request is valid, but asks for something that the engine or the gateway cannot do. */
    readonly unsupported: 400;
    readonly template_refused: 400;
    readonly tokenize_failed: 400;
    readonly limit_exceeded: 400;
    readonly unauthorized: 401;
    readonly budget_exceeded: 402;
    readonly forbidden: 403;
    readonly not_found: 404;
    readonly model_not_found: 404;
    readonly upload_timeout: 408;
    readonly call_closed: 409;
    readonly body_too_large: 413;
    readonly rate_limited: 429;
    readonly invalid_config: 500;
    readonly invalid_tokenizer: 500;
    readonly invalid_template: 500;
    readonly unsupported_platform: 500;
    readonly receipt_not_delivered: 500;
    readonly internal: 500;
    readonly upstream_error: 502;
    readonly meter_closed: 503;
    readonly unavailable: 503;
    readonly upstream_timeout: 504;
};

/** A receipt from before `cachedFrom` or `status` was kept lacks it. */
export declare type StoredReceipt = Omit<Receipt, 'cachedFrom' | 'status' | 'endpoint'> & Partial<Pick<Receipt, 'cachedFrom'>> & {
    status?: CallStatus | null;
    endpoint: CallEndpoint;
};

export declare interface Tenant extends TenantTerms {
    name: string;
    limits: Limits | null;
    /** From this time on, none of its keys works. */
    expiresAt: number | null;
    /** When its first credit took effect. Null for a tenant that is not prepaid. */
    prepaidSince: number | null;
}

export declare interface TenantChangeOptions extends ChangeOptions {
    /** Changes only the limits that are named. Null then lifts one. */
    mergeLimits?: boolean | undefined;
}

export declare interface TenantChanges extends LimitChanges {
    discount?: string | number | null | undefined;
    /** Only the models that it names change. */
    prices?: Record<string, Price | DatedPrice[] | null> | null | undefined;
    timeZone?: string | null | undefined;
    weight?: number | null | undefined;
}

/** Null is the default. */
export declare interface TenantTerms {
    /** The share taken off list prices, such as `'0.15'`. */
    discount: string | null;
    /** Its own prices, by a model's name or a pattern. No discount is taken off these. */
    prices: Record<string, Price | DatedPrice[]> | null;
    /** Where its months begin, such as `Europe/Berlin`. By default UTC. */
    timeZone: string | null;
    /** Its share of engines that are full, against other tenants'. By default 1. */
    weight: number | null;
}

declare interface TokenCount {
    count: number;
    /** Whether the count is not wholly from the model's own tokenizer and template. */
    estimated: boolean;
}

/** A call's token counts, free of any wire format. */
declare interface TokenCounts {
    /** The whole prompt, cache reads and writes included. */
    input: number;
    cacheRead: number;
    cacheWrite: number;
    /** `cacheWrite` by lifetime, such as `{ '5m': 500, '1h': 1000 }`. Empty under a policy without write prices. */
    cacheWriteByTtl: Record<string, number>;
    /** Reasoning included. */
    output: number;
    reasoning: number;
}

/** A Hugging Face id (optionally `id@revision`), a folder or a file; or a tiktoken rank file with its settings. */
declare type TokenizerSource = string | {
    ranks: string;
    pattern: string;
    specialTokens?: Record<string, number>;
};

export declare interface Totals {
    calls: number;
    /** Calls to models without a price, which add nothing to `cost`. */
    unpricedCalls: number;
    tokens: {
        input: number;
        cacheRead: number;
        cacheWrite: number;
        output: number;
        reasoning: number;
        billed: number;
    };
    /** `saved` is negative where writing the cache cost more than reading it saved. */
    cost: {
        total: Amount;
        withoutCache: Amount;
        saved: Amount;
    };
    /** Cache reads billed beyond the engine's own count, where it gave one. For the operator alone. */
    unconfirmed: {
        tokens: number;
        discount: Amount;
    };
}

/** An engine, and what becomes of the calls that it cannot take. */
export declare interface UpstreamOptions extends FallbackOptions {
    /** A call that would wait longer for a replica goes to a fallback, or gets a 429. If omitted, calls wait. */
    maxQueueSeconds?: number | undefined;
    /** Other engines, in order, for calls that would wait too long or that no replica can serve. */
    fallback?: FallbackOptions[] | undefined;
}

/** Usage in an endpoint's own shape. */
declare type Usage<E extends Endpoint = Endpoint> = UsageByEndpoint[E];

declare interface UsageByEndpoint {
    chat: ChatUsage;
    responses: ResponsesUsage;
    messages: MessagesUsage;
}

export declare interface UsageFilter {
    tenant?: string | undefined;
    model?: string | undefined;
    keyId?: string | undefined;
    missReason?: MissReason | undefined;
    /** The cause of a call's `miss`, or without one its `missReason`. Totals by it leave out what retention has deleted. */
    cause?: MissReason | undefined;
    status?: CallStatus | undefined;
    /** Epoch milliseconds: `from` is included and `to` is not. */
    from?: number | undefined;
    to?: number | undefined;
    /** Where the days and months of totals begin. If omitted, UTC. */
    timeZone?: string | undefined;
}

export declare interface UsagePage {
    /** Newest first. */
    entries: LedgerEntry[];
    hasMore: boolean;
}

export declare interface UsageQuery extends UsageFilter {
    /** If omitted, 100. */
    limit?: number | undefined;
    /** The id of the last receipt of the page before. */
    after?: string | undefined;
}

export declare interface WebhookOptions {
    url: string;
    /** The environment variable that holds the secret by which events are signed, in base64. */
    secretEnv: string;
    /** If omitted, all of them. */
    events?: EventType[] | undefined;
}

export { }
