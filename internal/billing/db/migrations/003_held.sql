-- The sums of the open holds, so that one more costs the same however many there are.
-- They change in the same transaction as the holds, and the audit compares the two.

ALTER TABLE accounts ADD COLUMN held BIGINT NOT NULL DEFAULT 0 CHECK (held >= 0);
UPDATE accounts SET held = (SELECT COALESCE(SUM(amount), 0) FROM holds WHERE account = accounts.id);

-- Counted only where there is a cap.
ALTER TABLE api_keys ADD COLUMN held BIGINT NOT NULL DEFAULT 0 CHECK (held >= 0);
UPDATE api_keys SET held = (SELECT COALESCE(SUM(amount), 0) FROM holds WHERE account = api_keys.account AND key_id = api_keys.id)
    WHERE cap IS NOT NULL;
