-- Restored books do not know which addresses were given out after their backup. They
-- make no new one until the operator has said how many to skip, which accepts their edition.
CREATE TABLE accepted_edition (id BIGINT NOT NULL);
INSERT INTO accepted_edition SELECT id FROM edition;

-- No index up to a position is given out any more.
CREATE TABLE skips (
    wallet   TEXT NOT NULL,
    position BIGINT NOT NULL
);
