-- sessions and idempotency_keys store only hashes, and expiry times at midnight UTC, which do not reveal a request's time of day.

-- A console session authenticates as an API key, and ends when that key is revoked.
CREATE TABLE sessions (
    hash    TEXT PRIMARY KEY,
    key_id  TEXT NOT NULL,
    expires BIGINT NOT NULL
);
CREATE INDEX sessions_by_key ON sessions (key_id);

-- An API key's secret is derived from the request's idempotency key and this salt, so that a repeated request returns it again.
CREATE TABLE idempotency_keys (
    hash    TEXT PRIMARY KEY,
    salt    TEXT NOT NULL,
    expires BIGINT NOT NULL
);

-- Random values that all gateways share.
CREATE TABLE secrets (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
);
