-- Amounts of coins and rates are decimal text, since 18 decimals overflow an integer.

-- An address stays with its account, and is watched, for good.
CREATE TABLE addresses (
    address  TEXT PRIMARY KEY,
    -- The chains that watch it.
    family   TEXT NOT NULL,
    -- A wallet goes by its address 0, which is given to nobody.
    wallet   TEXT NOT NULL,
    position BIGINT NOT NULL CHECK (position > 0),
    account  TEXT NOT NULL,
    UNIQUE (wallet, position)
);
CREATE INDEX addresses_by_family ON addresses (family);

CREATE TABLE topups (
    id         TEXT PRIMARY KEY,
    account    TEXT NOT NULL,
    serial     BIGINT NOT NULL,
    created    BIGINT NOT NULL,
    method     TEXT NOT NULL,
    coin       TEXT NOT NULL,
    network    TEXT NOT NULL,
    address    TEXT NOT NULL,
    uri        TEXT NOT NULL,
    amount     BIGINT NOT NULL,
    coins      TEXT NOT NULL,
    rate       TEXT NOT NULL,
    quote_ends BIGINT NOT NULL,
    -- The coins that can still get the quoted rate.
    covered    TEXT NOT NULL,
    UNIQUE (account, serial)
);
CREATE INDEX topups_by_address ON topups (address, serial);

CREATE TABLE payments (
    id       TEXT PRIMARY KEY,
    chain    TEXT NOT NULL,
    tx       TEXT NOT NULL,
    address  TEXT NOT NULL,
    topup    TEXT NOT NULL,
    method   TEXT NOT NULL,
    coin     TEXT NOT NULL,
    coins    TEXT NOT NULL,
    state    TEXT NOT NULL,
    seen     BIGINT NOT NULL,
    -- Its block, or 0 while it is in none, and when it was found there.
    height   BIGINT NOT NULL,
    mined    BIGINT NOT NULL,
    needed   BIGINT NOT NULL,
    amount   BIGINT NOT NULL DEFAULT 0,
    -- Its credits and reversals so far. Each has the id payment:ID#N.
    postings BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX payments_by_address ON payments (address, tx);
CREATE INDEX payments_by_topup ON payments (topup);
CREATE INDEX payments_by_state ON payments (chain, state);
CREATE INDEX payments_by_height ON payments (chain, height);

CREATE TABLE chains (
    id      TEXT PRIMARY KEY,
    -- The heights at which watching began, and that it has reached.
    origin  BIGINT NOT NULL,
    summit  BIGINT NOT NULL,
    -- Counts changes, so that a gateway can tell when another came between.
    version BIGINT NOT NULL
);

-- The latest ranges of blocks that were read, each with the hash of its last.
CREATE TABLE scans (
    chain  TEXT NOT NULL,
    low    BIGINT NOT NULL,
    high   BIGINT NOT NULL,
    hash   TEXT NOT NULL,
    at     BIGINT NOT NULL,
    reread BOOLEAN NOT NULL,
    PRIMARY KEY (chain, high)
);

-- Accounts that had spent a payment which was reversed. What one owes is the sum
-- of its credits from the source 'shortfall'.
CREATE TABLE debtors (
    account TEXT PRIMARY KEY,
    -- It was the debt that suspended it, and not the operator.
    frozen  BOOLEAN NOT NULL
);
