/** An exact amount of US dollars, such as `'0.0249'`: never an exponent, never a trailing zero. */
export declare type Amount = string;

declare const ARRIVALS: readonly ['random', 'even'];

/** What was taken for granted about one model, for want of settings. */
export declare interface Assumption {
    model: string;
    preset: PresetName;
    /** The entry of the price list that served, such as `anthropic/claude-sonnet-4-5`. Null where none did. */
    pricedAs: string | null;
    /** Today's standard price for a short prompt. */
    price: Price | null;
    /** Whole sentences, the first of which names the preset and the price. */
    notes: string[];
}

/** Stores every whole block, and matches the longest run of them from the start. */
declare interface BlockPolicy extends CommonRules {
    readonly stores: 'blocks';
    readonly blockTokens: number;
    readonly ttlSeconds: number;
}

/** A request body: a parsed object, JSON text, or its UTF-8 bytes. It is never modified. */
export declare type BodyInput = object | string | Uint8Array | ArrayBuffer;

/** Whose cache counts are billed: the index's, the engine's own, or the lesser of the two. */
declare const CACHED_FROM: readonly ['index', 'upstream', 'confirmed'];

export declare type CachedFrom = (typeof CACHED_FROM)[number];

/** Every failure that cachemeter reports. Branch on `code`; `status` is the HTTP status to answer with. */
export declare class CachemeterError extends Error {
    readonly name: string;
    readonly code: ErrorCode;
    readonly status: number;
    readonly param: string | undefined;
    constructor(code: ErrorCode, message: string, details?: ErrorDetails);
}

/** One request on its way through a gateway. End it with `settle` or `abort`. */
export declare interface Call<E extends Endpoint = Endpoint> {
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

/** What `meterFetch` knows of a call beyond its receipt. */
export declare interface CallDetails {
    /** The receipt's `missReason`, or `provider_miss` where its rules promised a hit and the provider reported none. */
    reason: MissReason | 'provider_miss';
    /** Where and why the request parts from the earlier one that it should have matched. Empty for a healthy call. */
    misses: Miss[];
    /** The preset and list price that were chosen. Null for a model that `models` names or prices. */
    assumed: Assumption | null;
}

export declare type CallEndpoint = Endpoint | RawEndpoint;

export declare interface CallRequest<E extends Endpoint = Endpoint> {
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
export declare type CallStatus = 'completed' | 'cancelled' | 'failed' | 'recovered';

export declare type Cause = MissReason;

export declare interface ChatUsage {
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

declare interface Choice extends Setup, Outcome {
    /** The block that takes the fixed marker, and where to split its text if the fixed part ends within it. */
    path: string | null;
    offset: number | null;
}

declare interface CommonRules extends PromptRules {
    readonly preset: PresetName;
    /** Under this count, scaled to the engine's, nothing is read or written. */
    readonly minTokens: number;
    /** What a cached token costs, as a multiple of the input rate. */
    readonly readMultiple: number;
}

/** US dollars. `total` is the sum of the parts. */
export declare interface Cost {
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

export declare interface CountRequest {
    endpoint: Endpoint;
    body: BodyInput;
    /** Whose tokenized text may be reused. It never changes the count. */
    tenant?: string | undefined;
}

declare interface Coverage {
    /** The calls whose prompts the log holds, which are those that `predicted`, the fixes and the comparisons cover. */
    prompts: {
        requests: number;
        input: number;
        cacheRead: number;
    };
    /** How many calls without a prompt belong to a conversation, so that each could be set beside the one before. */
    usageOnly: number;
}

/**
 * Makes a meter.
 *
 * @example
 * ```ts
 * const meter = await createMeter({ models: { '*': { price: { input: 3.83, output: 19.12 } } } })
 * const receipt = await meter.record({ endpoint: 'chat', body, tenant: 'acme', usage })
 * console.log(receipt.tokens.cacheRead, receipt.cost?.total)
 * ```
 */
export declare function createMeter(options?: MeterOptions): Promise<Meter>;

/**
 * Makes a cache-aware scheduler, for a gateway that does its own forwarding.
 *
 * @example
 * ```ts
 * const router = createRouter(meter, { replicas: ['http://gpu-1:8000/v1', 'http://gpu-2:8000/v1'] })
 * const route = await router.queue(call)
 * let receipt
 * try {
 *   const reply = await fetch(`${route.replica}/chat/completions`, { method: 'POST', headers, body })
 *   if (!reply.ok) return call.abort()
 *   await route.commit()
 *   receipt = await call.settle((await reply.json()).usage)
 * } finally {
 *   route.release(receipt)
 * }
 * ```
 */
export declare function createRouter(meter: Meter, options: RouterOptions): Router;

/** One of a list of prices. */
declare interface DatedPrice extends Price {
    /** When it starts, such as `2027-02-01` (UTC) or `2027-02-01T00:00+01:00`. The earliest price also holds before that. */
    from?: string | undefined;
}

export declare type Endpoint = (typeof ENDPOINTS)[number];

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

export declare interface EngineOptions {
    /** The engine's name for the model. If omitted, the caller's. */
    model?: string | undefined;
    /**
     * True says that the engine honours `cache_salt`, so that tenants need no tag. False is for a host that refuses fields
     * it does not know, such as that one. If omitted, both the salt and the tag are sent.
     */
    cacheSalt?: boolean | undefined;
}

/** An engine's HTTP reply, from `fetch` or from undici's `request`. */
export declare type EngineReply = Response | RawEngineReply;

/** A Chat Completions request, which OpenAI's SDK takes as it is. */
export declare interface EngineRequest {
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

export declare type ErrorCode = keyof typeof STATUS_BY_CODE;

declare interface ErrorDetails {
    /** The HTTP status that fits, where the code's usual one does not. */
    status?: number | undefined;
    /** The field at fault, such as `messages[2].content`. */
    param?: string | undefined;
    cause?: unknown;
}

/**
 * Any failure as a reply in the endpoint's own shape. What is not a `CachemeterError` becomes a 500 without detail.
 *
 * @example
 * ```ts
 * const { status, headers, body } = errorReply('messages', error)
 * return new Response(body, { status, headers })
 * ```
 */
export declare function errorReply(endpoint: Endpoint, error: unknown): PlainReply;

export declare interface Estimate {
    preset: PresetName;
    /** Those of the first turn. */
    rates: Rates;
    withoutCache: Spend;
    /** The cheapest of `lifetimes`. Null under a policy that caches nothing. */
    withCache: LifetimeEstimate | null;
    /** The lifetime that pays best. Null where none costs less than no cache. */
    best: string | null;
    lifetimes: LifetimeEstimate[];
    /** Whole sentences. */
    assumptions: string[];
}

/**
 * What a workload costs with and without the cache. The number of cold requests is an expectation, rounded to a whole
 * number; the money is exact from there.
 *
 * @example
 * ```ts
 * const { withoutCache, withCache } = estimate({ fixedTokens: 12_000, requestsPerDay: 5000, price: { input: 3 } })
 * console.log(withoutCache.daily, withCache?.daily) // 180 18.0414
 * ```
 */
export declare function estimate(workload: Workload): Estimate;

/**
 * Says why `after` does not read from the cache all that it shares with `before`. Given one request, it lists what in
 * it is likely to break the cache. A request is a body or a log line.
 *
 * @example
 * ```ts
 * const { cause, path, offset, lostCost, fix } = await explain(firstBody, secondBody)
 * // 'timestamp', 'messages[0].content', 24, '0.0324', 'Move the date and time to the end of the last message, …'
 * ```
 */
export declare function explain(before: BodyInput, after?: BodyInput | null, options?: ExplainOptions): Promise<Explanation>;

export declare interface ExplainOptions extends ModelSettings {
    /** If omitted, inferred from each body. */
    endpoint?: Endpoint | undefined;
    /** The time from the first request to the second. If omitted, none, unless both are log lines with a `time`. */
    gapSeconds?: number | undefined;
}

/** The first cause, or `none`, with the list of them all. */
export declare interface Explanation extends Miss {
    /** Each would stop the cache in turn, once those before it were fixed. */
    causes: Miss[];
    /** The later request's input, and how much of it is read from the cache. */
    input: number;
    cacheRead: number;
    /** What was taken for granted for want of settings, in whole sentences. */
    assumptions: string[];
}

/** Requests that open alike: one application's, as a rule. */
declare interface FamilyReport {
    model: string;
    /** Its first words. Null for the requests that open like no other. */
    opening: string | null;
    requests: number;
    /** In a typical request, once the findings are fixed. */
    fixedTokens: number;
    varyingTokens: number;
    input: number;
    cacheRead: number;
    cheapest: Choice | null;
}

/** The misses of one cause at one place. The excerpts and the path are those of the costliest. */
export declare interface Finding extends Omit<Miss, 'cause'> {
    cause: Exclude<Cause, 'none'> | 'never_read' | 'read_dropped';
    requests: number;
    models: string[];
    /** The costliest miss, and the request that it should have matched. */
    example: {
        request: LogPlace;
        earlier: LogPlace | null;
    };
    /** The places of the costliest misses, up to five. */
    lines: LogPlace[];
    /** What its fix takes off the cost, after the fixes before it. Null without a price or a replayed fix. */
    saving: Amount | null;
    /** The same in billed tokens, which an unpriced model has too. */
    savedTokens: number | null;
    /** False where the requests are not at fault, where fixing them would not pay, or where the loss is slight. */
    actionable: boolean;
}

declare interface FixStep extends Outcome {
    /** Its place in `findings`; null for the log as it is. */
    finding: number | null;
}

/** One row of a view. It has a key for each name that the view is grouped by. */
declare interface Group extends GroupKey {
    requests: number;
    input: number;
    cacheRead: number;
    cacheWrite: number;
    output: number;
    /** Null where no call has a price. */
    cost: Amount | null;
    costWithoutCache: Amount | null;
    /** The part of `cost` that went on cache misses. Null without a price, or where misses were not looked for. */
    missCost: Amount | null;
    /** How many of the requests have no price, and so are not in `cost`. */
    unpriced: number;
    /** The times of its first call and its last, in epoch milliseconds. */
    first: number | null;
    last: number | null;
}

/** A day is `2026-07-18`, a week its Monday, and a month `2026-07`. Null is for the calls whose log does not say. */
declare type GroupKey = {
    [Name in GroupName]?: string | null;
};

declare type GroupName = 'day' | 'week' | 'month' | 'project' | 'session' | 'model' | 'tenant';

declare type JsonObject = Record<string, unknown>;

/**
 * How a system message after the first turn reaches the engine: as it is, as a user turn (where the template would
 * move, drop or refuse it), or joined to the user turn beside it (where the template wants roles to alternate).
 */
declare type LaterSystem = 'system' | 'user' | 'joined';

/** Records of a log that are in no figure, for one reason. */
declare interface LeftOut {
    /** A name for programs, such as `duplicate` or `failed`. */
    reason: string;
    count: number;
    /** Such as `12 duplicate lines`. */
    description: string;
}

export declare interface Lifetime {
    readonly seconds: number;
    /** What a written token costs, as a multiple of the input rate. */
    readonly writeMultiple: number;
}

/** What the workload costs with one of the policy's lifetimes. */
export declare interface LifetimeEstimate extends Spend {
    /** As a marker names it, such as `5m`. */
    lifetime: string;
    seconds: number;
    /** Negative where this lifetime costs more than no cache. */
    saving: Spend;
    /** The share of input tokens that is read from the cache, from 0 to 1. */
    hitRate: number;
    /** How many requests a day find the fixed part gone. */
    coldRequests: number;
    /** The first use of one prefix by which the cache has saved money. Null if it never does. */
    breakEvenRequest: number | null;
}

export declare interface ListPrices {
    /** For the meter's option of that name. `url` is where the request goes, which tells a reseller from the maker. */
    termsFor(model: string, url?: string): OfferedTerms;
    /** What was assumed of one model. Its notes grow as calls meet further cases. */
    assumption(model: string, url?: string): Assumption;
    /** One for each model asked about so far, up to the newest 256. */
    assumptions(): Assumption[];
}

/**
 * Chooses a preset and a list price by model name. The prices come with `@pydantic/genai-prices`; nothing is fetched.
 *
 * @example
 * ```ts
 * const prices = await loadListPrices()
 * const meter = await createMeter({ termsFor: prices.termsFor })
 * await meter.record({ endpoint: 'messages', body, tenant: 'acme', usage })
 * console.log(prices.assumptions())
 * ```
 */
export declare function loadListPrices(): Promise<ListPrices>;

/** Where something stands in a log. Line 0 is the file as a whole. */
declare interface LogPlace {
    readonly file: string;
    readonly line: number;
}

declare interface LogProblem extends LogPlace {
    readonly problem: string;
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

export declare interface MarkerStrategy {
    placement: Placement;
    /** For `shared-prefix`: the last block that stays the same, such as `messages[0].content[1]`. */
    path?: string | undefined;
    /** For `shared-prefix`: splits that block's text here, and marks the first half. */
    offset?: number | undefined;
    /** Such as `1h`. If omitted, the provider's default. */
    ttl?: string | undefined;
    /** If omitted, inferred from the body. */
    endpoint?: Endpoint | undefined;
}

/** The part of a call's counts that is of one modality. `input` includes `cacheRead`. */
declare type MediaCounts = Partial<Record<Modality, Pick<TokenCounts, 'input' | 'cacheRead' | 'output'>>>;

declare type MediaKind = 'image' | 'audio' | 'file';

declare interface MediaPrice {
    input?: number | string | undefined;
    cachedInput?: number | string | undefined;
    output?: number | string | undefined;
}

export declare interface MessagesUsage {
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

export declare interface Meter {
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

/** A `fetch` that meters the calls which pass through it. */
export declare type MeteredFetch = typeof fetch & {
    /** Waits until each call whose reply has ended is reported and logged. */
    flush(): Promise<void>;
    /** Flushes, then frees the meter. Later calls pass through unmetered. */
    close(): Promise<void>;
};

/**
 * Makes a `fetch` to hand to a provider's SDK. Traffic passes untouched, and metering follows behind it, so a fault in
 * the metering never fails a call.
 *
 * @example
 * ```ts
 * const fetch = meterFetch({ onReceipt: (receipt, { reason }) => console.log(receipt.cost?.total, reason) })
 * const client = new Anthropic({ fetch })
 * ```
 */
export declare function meterFetch(options?: MeterFetchOptions): MeteredFetch;

export declare interface MeterFetchOptions extends Pick<MeterOptions, 'models' | 'store' | 'maxMemoryBytes' | 'maxThreads'> {
    /** Sees each call once its reply has ended. */
    onReceipt?: ((receipt: Receipt, details: CallDetails) => unknown) | undefined;
    /** Sees each fault in the metering; the call itself goes on. If omitted, a process warning for each kind. */
    onError?: ((error: Error) => unknown) | undefined;
    /** A file to append each call to, for `cachemeter replay`. */
    log?: string | undefined;
    /** Whose cache a call uses, such as a workspace's name. If omitted, `default`. */
    tenant?: string | ((request: {
        url: URL;
        headers: Headers;
    }) => string) | undefined;
    /** Sends the requests. If omitted, the global `fetch`. */
    fetch?: typeof fetch | undefined;
}

export declare interface MeterOptions extends ModelSettings {
    /** `'memory'` or a Redis URL. */
    store?: string | undefined;
    /** The bound on the index, the tokenized text and all other state. If omitted, 256 MiB. */
    maxMemoryBytes?: number | undefined;
    /** How many threads may share the tokenizing of one long prompt. If omitted, the cores, up to 4. */
    maxThreads?: number | undefined;
    /** Sees each receipt once. `settle` waits for a promise that it returns. */
    onReceipt?: ((receipt: Receipt<Endpoint>) => unknown) | undefined;
}

/** One reason why a request read less from the cache than it could have. */
export declare interface Miss {
    cause: Cause;
    /** The place in the request as it was sent, such as `messages[0].content`. */
    path: string | null;
    /** Where the first difference stands in the string at `path`, in UTF-16 units. */
    offset: number | null;
    /** A short excerpt of each request around the difference. */
    before: string | null;
    after: string | null;
    /** What differs within the two excerpts. */
    changed: {
        before: Range;
        after: Range;
    } | null;
    /** The tokens that this cause alone keeps from being read. The causes of one request overlap. */
    lostTokens: number;
    /** What those cost beyond the cached rate, in US dollars. Null for a model without a price. */
    lostCost: string | null;
    fix: string;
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

export declare type MissReason = (typeof MISS_REASONS)[number];

declare const MODALITIES: readonly ['audio', 'image', 'video'];

declare type Modality = (typeof MODALITIES)[number];

declare interface ModelComparison {
    model: string;
    /** The log as our index serves it, and with the fixes of these `findings`. */
    asItIs: Outcome;
    withFixes: (Outcome & {
        findings: number[];
    }) | null;
    /** The log's text as it is, the cheapest first. `available` is false for a policy that the model's provider does not offer. */
    setups: (Setup & Outcome & {
        available: boolean;
    })[];
    /** Null where each costs more than the log as it is. */
    cheapest: Choice | null;
}

export declare interface ModelInfo {
    /** Its name, or a pattern such as `'*'`. */
    id: string;
    policy: Policy;
    rates: Rates | null;
    cachedFrom: CachedFrom;
    /** False for the embedded o200k vocabulary. */
    ownTokenizer: boolean;
    hasTemplate: boolean;
}

export declare interface ModelOptions extends ModelTerms {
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
export declare interface ModelSettings {
    /** By name; `'*'` matches every other model. If omitted, any model, with the defaults and no price. */
    models?: Record<string, ModelOptions> | undefined;
    /** Gives the terms of a model that only `'*'` matches, such as a list price. What `'*'` itself sets wins. */
    termsFor?: ((model: string) => OfferedTerms | undefined) | undefined;
}

/** How a model caches and what it costs. */
export declare interface ModelTerms {
    /** A list changes the price at each `from`. A call pays the one of the time when it began. */
    price?: Price | DatedPrice[] | undefined;
    cache?: PresetName | PolicyOptions | undefined;
    cachedFrom?: CachedFrom | undefined;
}

declare interface NoCachePolicy extends CommonRules {
    readonly stores: 'nothing';
}

export declare interface OfferedTerms extends ModelTerms {
    price?: Price | undefined;
    /** The price of one call, such as a long-context tier's. Give the same object for the same price, or null for none. */
    priceFor?: ((call: PricedCall) => Price | null) | undefined;
    /** Whether a provider serves the model, so that a cache count which its usage leaves out is 0. */
    hosted?: boolean | undefined;
}

/** The log's bill in one replay. */
declare interface Outcome {
    input: number;
    cacheRead: number;
    cacheWrite: number;
    /** The charge in tokens at the input rate, which ranks outcomes that have no price. */
    billed: number;
    cost: Amount | null;
}

declare type OutputItem = JsonObject & {
    readonly id: string;
    readonly type: string;
};

declare interface Period {
    /** Epoch milliseconds; for a log without times, milliseconds from its start. */
    start: number;
    seconds: number;
    assumed: boolean;
    /** In dollars, as plain numbers: these are for drawing. */
    cost: number;
    missCost: number;
    requests: number;
    input: number;
    cacheRead: number;
    cacheWrite: number;
}

/**
 * A copy of a request with its markers replaced. The prompt stays the same, unless `offset` splits a block.
 *
 * @example
 * ```ts
 * await client.messages.create(placeMarkers(request, 'system-and-turn'))
 * placeMarkers(request, { placement: 'shared-prefix', path: 'messages[0].content[0]', ttl: '1h' })
 * ```
 */
export declare function placeMarkers<Body extends object>(body: Body, strategy: Placement | MarkerStrategy): Body;

/** Where markers go: nowhere, after the tools and the system prompt, on the newest turn, on both, or at a path. */
export declare type Placement = (typeof PLACEMENTS)[number];

declare const PLACEMENTS: readonly ['none', 'system', 'newest-turn', 'system-and-turn', 'shared-prefix'];

/** A whole HTTP reply, before any server's own type is made of it. */
export declare interface PlainReply {
    readonly status: number;
    readonly headers: Record<string, string>;
    readonly body: string;
}

export declare type Policy = BlockPolicy | MarkerPolicy | NoCachePolicy;

/** A policy that starts from a preset: `{ preset: 'automatic', blockTokens: 16, ttlSeconds: 3600 }`. */
export declare interface PolicyOptions {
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

export declare type PresetName = (typeof PRESET_NAMES)[number];

/** US dollars per million tokens, as numbers or decimal strings. */
export declare interface Price {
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
export declare interface PricedCall {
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

export declare interface QueueOptions extends RouteOptions {
    /** Takes a waiting call out of the queue, and `queue` rejects with its reason. */
    signal?: AbortSignal | undefined;
}

/** From a start up to an end, in UTF-16 units. */
declare type Range = [start: number, end: number];

/** US dollars per million tokens. */
export declare interface Rates {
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
export declare type Receipt<E extends CallEndpoint = CallEndpoint> = {
    [Each in E]: EndpointReceipt<Each>;
}[E];

export declare interface RecordRequest<E extends Endpoint = Endpoint> extends CallRequest<E> {
    /** The engine's or provider's usage in its own shape, or the whole reply that holds it. */
    usage?: object | null | undefined;
}

export declare interface RelayOptions extends ReplyOptions {
    /** Aborted when the client leaves. Give the same signal to the engine's request. */
    signal?: AbortSignal | {
        readonly aborted: boolean;
    } | undefined;
    /** Called once, when the call is over. */
    onEnd?: ((outcome: RelayOutcome) => void) | undefined;
}

/** How a relayed call ended. */
export declare interface RelayOutcome {
    /** Absent if the call was not billed, or its receipt not delivered. */
    readonly receipt?: Receipt | undefined;
    /** What failed, with any detail that the client was not shown in its `cause`. */
    readonly error?: CachemeterError | undefined;
    /** Whether the client left before the end. */
    readonly left: boolean;
}

/**
 * Meters requests in the order given, says why they miss the cache, and measures what each fix saves. A request is a
 * body or a log line.
 *
 * @example
 * ```ts
 * const { summary, findings } = await replay(requests)
 * assert.deepEqual(findings.filter((finding) => finding.actionable), [])
 * assert.ok(summary.cacheRead / summary.input > 0.8)
 * ```
 */
export declare function replay(requests: Iterable<BodyInput>, settings?: ReplaySettings): Promise<Report>;

export declare interface ReplaySettings extends ModelSettings {
    /** If omitted, inferred from each body. */
    endpoint?: Endpoint | undefined;
    /** Reads each request as a whole conversation, and replays the requests that led to it. */
    turns?: boolean | undefined;
    /** The time from one request to the next, for those without a `time`. If omitted, a second. */
    spacingSeconds?: number | undefined;
    /** Gets each request with the report's fixes made, as a line of a log. */
    onFixed?: ((line: string) => unknown) | undefined;
}

declare interface ReplyOptions {
    /** How long a stream may be silent before a ping. If omitted, 15 seconds. */
    pingMs?: number | undefined;
    /** For the Response object to repeat, where you replaced `previous_response_id` with its history. */
    previousResponseId?: string | undefined;
    /** Sees the finished Response object of a Responses call. The final event waits for a promise that it returns. */
    onResponse?: ((response: ResponseObject) => unknown) | undefined;
}

/** What a replay finds, as `--json` prints it. Amounts are null where no model has a price. */
export declare interface Report extends Views {
    summary: Totals;
    /** The costliest first. */
    models: (Totals & {
        model: string;
        policy: string;
    })[];
    findings: Finding[];
    /** What the findings rest on. Null where none were looked for. */
    coverage: Coverage | null;
    /** The log as our index serves it, then with each fix added in turn. Empty if no fix is offered. */
    fixes: FixStep[];
    /** One request before the fixes and after them, as a line for each of its blocks. */
    example: {
        request: LogPlace;
        before: string[];
        after: string[];
    } | null;
    unreadWrites: UnreadWrites;
    families: FamilyReport[];
    comparisons: ModelComparison[];
    timeline: Period[];
    assumptions: string[];
    /** How many lines could not be metered, and the first of them. */
    badLines: {
        count: number;
        first: LogProblem[];
    };
}

/** What an engine said. Null is unknown, never zero. */
declare type ReportedCounts = {
    [Name in keyof TokenCounts]: TokenCounts[Name] | null;
} & {
    served?: Served;
};

/** A Response object, as the client gets it. */
export declare type ResponseObject = JsonObject & {
    readonly id: string;
    readonly status: string;
    readonly store: boolean;
    readonly output: readonly OutputItem[];
};

export declare interface ResponsesUsage {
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

/** Where one call goes. It counts toward that replica's load until `release`. */
export declare interface Route {
    readonly replica: string;
    readonly reason: RouteReason;
    /** About how much of the prompt the replica has seen, in our own tokens. */
    readonly matchedTokens: number;
    /** How long the call waited in the queue. */
    readonly queueMs: number;
    /** Says that the first bytes of the reply's body have come, so the replica now holds the prompt. */
    commit(): Promise<void>;
    /** Says that the call is over, however it ended. From a receipt, the router learns the size of the replica's cache. */
    release(receipt?: Receipt): void;
}

export declare interface RouteOptions {
    /** Replicas that are down, or that have failed this call. */
    exclude?: readonly string[] | undefined;
    /** The tenant's share of the engines, beside the others'. If omitted, 1. */
    weight?: number | undefined;
}

export declare interface Router {
    /** The best replica now: the one with the call's longest prefix, unless it is overloaded. */
    route(call: Call, options?: RouteOptions): Promise<Route>;
    /** As `route`, but while the replicas are full the call waits for its turn, as in the gateway. */
    queue(call: Call, options?: QueueOptions): Promise<Route>;
}

/** `prefix`: it holds the longest one. `overflow`: the replica that does is overloaded. `load`: none holds one that counts. */
export declare type RouteReason = 'prefix' | 'overflow' | 'load';

export declare interface RouterOptions {
    /** The names of one model's replicas, such as their URLs. Gateways that share a store must spell them alike. */
    replicas: readonly string[];
    /** `queue` rejects with `rate_limited` for a call that would wait longer. If omitted, calls wait. */
    maxQueueSeconds?: number | undefined;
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

declare const SETTING_NAMES: readonly ['templateKwargs', 'thinkingSwitch', 'engineToolChoice', 'engineFields', 'effort', 'thinking', 'toolChoice', 'outputFormat', 'speed', 'citations', 'images', 'webSearch', 'cacheKey'];

declare type SettingName = (typeof SETTING_NAMES)[number];

export declare interface SettleOptions {
    /** Set when `usage` holds a count of your own, such as the output of a stream that was cut. */
    estimated?: boolean | undefined;
    /** For a stream that ended early: its client `cancelled` it, or the engine `failed`. If omitted, `completed`. */
    status?: Exclude<CallStatus, 'recovered'> | undefined;
}

/** One way to cache. */
declare interface Setup {
    policy: string;
    lifetime: string | null;
    /** Null for a policy without markers. */
    placement: Placement | null;
}

/** US dollars for a day, and for 30 days. */
export declare interface Spend {
    daily: Amount;
    monthly: Amount;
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

export declare interface TokenCount {
    count: number;
    /** Whether the count is not wholly from the model's own tokenizer and template. */
    estimated: boolean;
}

/** A call's token counts, free of any wire format. */
export declare interface TokenCounts {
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
export declare type TokenizerSource = string | {
    ranks: string;
    pattern: string;
    specialTokens?: Record<string, number>;
};

declare interface Totals {
    requests: number;
    input: number;
    cacheRead: number;
    cacheWrite: number;
    output: number;
    cost: Amount | null;
    costWithoutCache: Amount | null;
    /** The index's own counts. They differ from those above where the provider's usage is the bill. */
    predicted: {
        cacheRead: number;
        cacheWrite: number;
    };
}

declare interface UnreadWrites {
    writes: number;
    tokens: number;
    /** What they cost beyond the input rate. */
    extraCost: Amount | null;
}

/** Usage in an endpoint's own shape. */
export declare type Usage<E extends Endpoint = Endpoint> = UsageByEndpoint[E];

declare interface UsageByEndpoint {
    chat: ChatUsage;
    responses: ResponsesUsage;
    messages: MessagesUsage;
}

/** The parts of a report that say where the money went. */
declare interface Views {
    /** The rows that `by` asks for: in order of time, and otherwise the costliest first. */
    groups: Group[];
    /** The whole log as one row, every day, and the costliest projects and sessions with how many there are. */
    breakdown: {
        timeZone: string;
        total: Group;
        days: Group[];
        projects: Group[];
        projectCount: number;
        sessions: Group[];
        sessionCount: number;
    };
    leftOut: LeftOut[];
}

/** A day's traffic. */
export declare interface Workload {
    /** The tokens that open every prompt alike, such as tools and a rulebook. */
    fixedTokens: number;
    /** The tokens that are new in each request. If omitted, 0. */
    varyingTokens?: number | undefined;
    /** The tokens of each reply. Later turns send them back. If omitted, 0. */
    outputTokens?: number | undefined;
    /** Every turn counts as a request. */
    requestsPerDay: number;
    /** Dollars per million tokens, or a function that gives them for a prompt's length. */
    price: WorkloadPrice | ((promptTokens: number) => Price);
    /** If omitted, `explicit`. */
    cache?: ModelTerms['cache'];
    /** Chooses among the rules of a provider's preset. */
    model?: string | undefined;
    /** The requests in one conversation. If omitted, 1. */
    turns?: number | undefined;
    /** If omitted, 60. */
    secondsBetweenTurns?: number | undefined;
    /** How many different fixed parts share the traffic equally. If omitted, 1. */
    prefixes?: number | undefined;
    /** The hours of a day over which the traffic is spread. If omitted, 24. */
    activeHours?: number | undefined;
    /** Whether conversations start at random, as people's do, or evenly, as a timer's do. If omitted, `random`. */
    arrivals?: (typeof ARRIVALS)[number] | undefined;
}

/** A price whose output rate may be left out while there is no output. */
export declare type WorkloadPrice = Omit<Price, 'output'> & {
    output?: Price['output'] | undefined;
};

export { }
