-- Amounts are billionths of a US dollar, and times are Unix seconds. The upper
-- bounds are there because SQLite turns an integer that overflows into a float.

CREATE TABLE accounts (
    id        TEXT PRIMARY KEY,
    created   BIGINT NOT NULL,
    suspended BOOLEAN NOT NULL DEFAULT FALSE,
    balance   BIGINT NOT NULL DEFAULT 0 CHECK (balance BETWEEN 0 AND 1000000000000000000),
    -- The cost of its call lines that have been erased.
    carried   BIGINT NOT NULL DEFAULT 0 CHECK (carried BETWEEN 0 AND 8000000000000000000)
);

CREATE TABLE api_keys (
    hash       TEXT PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE,
    account    TEXT NOT NULL,
    created    BIGINT NOT NULL,
    per_minute BIGINT CHECK (per_minute > 0),
    cap        BIGINT,
    -- Counted only where there is a cap.
    spent      BIGINT NOT NULL DEFAULT 0 CHECK (spent BETWEEN 0 AND COALESCE(cap, 0))
);
CREATE INDEX api_keys_by_account ON api_keys (account);

-- Money that came in, or went back. These stay, so that none is credited twice.
CREATE TABLE credits (
    id      TEXT PRIMARY KEY,
    account TEXT NOT NULL,
    at      BIGINT NOT NULL,
    source  TEXT NOT NULL,
    amount  BIGINT NOT NULL
);
CREATE INDEX credits_by_account ON credits (account);

-- What is held of an account is the sum of these.
CREATE TABLE holds (
    account TEXT NOT NULL,
    id      TEXT NOT NULL,
    key_id  TEXT NOT NULL,
    expires BIGINT NOT NULL,
    amount  BIGINT NOT NULL CHECK (amount >= 0),
    PRIMARY KEY (account, id)
);

-- One line for each call. Its id begins with its time, so ids sort by age.
CREATE TABLE calls (
    id           TEXT PRIMARY KEY,
    at           BIGINT NOT NULL,
    account      TEXT NOT NULL,
    model        TEXT NOT NULL,
    input        BIGINT NOT NULL,
    cached_input BIGINT NOT NULL,
    output       BIGINT NOT NULL,
    cost         BIGINT NOT NULL CHECK (cost >= 0)
);
CREATE INDEX calls_by_account ON calls (account, id);

-- The totals of erased call lines, which name no account. Days count from 1970 in UTC.
CREATE TABLE days (
    day          BIGINT NOT NULL,
    model        TEXT NOT NULL,
    calls        BIGINT NOT NULL,
    input        BIGINT NOT NULL,
    cached_input BIGINT NOT NULL,
    output       BIGINT NOT NULL,
    cost         BIGINT NOT NULL CHECK (cost BETWEEN 0 AND 8000000000000000000),
    PRIMARY KEY (day, model)
);

-- What public hosts ask for a million tokens, for price rules.
CREATE TABLE host_prices (
    model        TEXT NOT NULL,
    host         TEXT NOT NULL,
    at           BIGINT NOT NULL,
    input        BIGINT NOT NULL,
    cached_input BIGINT NOT NULL,
    output       BIGINT NOT NULL,
    PRIMARY KEY (model, host)
);
