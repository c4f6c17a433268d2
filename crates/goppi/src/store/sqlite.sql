-- Format 1. `events` is the record; `items`, `tallies`, `writes`, `totals`, `waits` and `questions` are kept in step with it.

CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO meta VALUES ('salt', lower(hex(randomblob(16))));

CREATE TABLE runs (
    id            INTEGER PRIMARY KEY,
    name          TEXT NOT NULL UNIQUE,
    is_plan       INTEGER NOT NULL, -- 0 for a single question, call or chat
    began_at      INTEGER NOT NULL,
    last_at       INTEGER NOT NULL,
    worked_ms     INTEGER NOT NULL DEFAULT 0,
    model_calls   INTEGER NOT NULL DEFAULT 0,
    unpriced      INTEGER NOT NULL DEFAULT 0,
    cost_usd      REAL NOT NULL DEFAULT 0,
    abandoned_usd REAL NOT NULL DEFAULT 0, -- under a budget: the most that calls without a priced reply can have cost
    input_tokens  INTEGER NOT NULL DEFAULT 0,
    cached_tokens INTEGER NOT NULL DEFAULT 0,
    output_tokens INTEGER NOT NULL DEFAULT 0
);

-- The skill, tools and output schema that contexts start with, by the SHA-256 of `body`.
CREATE TABLE setups (hash TEXT PRIMARY KEY, body TEXT NOT NULL);

CREATE TABLE items (
    id       INTEGER PRIMARY KEY,
    run      INTEGER NOT NULL,
    name     TEXT NOT NULL,
    root     INTEGER,                   -- for a sub-agent's work: the item that it is part of
    position INTEGER,                   -- its line in the plan; NULL if it is not in the plan
    input    TEXT NOT NULL,
    status   TEXT NOT NULL DEFAULT 'pending',
    seq      INTEGER NOT NULL DEFAULT 0, -- grows with each event of its drivers, and when one is replaced
    driver   INTEGER,                   -- the last one that took it
    wake_at  INTEGER,                   -- when to take it again; 0 if the ledger or a person woke it
    reason   TEXT,
    detail   TEXT,
    report   TEXT,
    reported INTEGER NOT NULL DEFAULT 0, -- whether the report holds its latest answer
    mirrored TEXT,                      -- the status that plan.json is known to give it
    UNIQUE (run, name)
);
CREATE INDEX items_in_order ON items (run, position) WHERE position IS NOT NULL;
CREATE INDEX items_by_root ON items (root) WHERE root IS NOT NULL;
CREATE INDEX items_to_wake ON items (wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX items_running ON items (driver) WHERE status = 'running';
CREATE INDEX items_failed ON items (run, reason, position) WHERE reason != 'completed';
CREATE INDEX items_held ON items (run, status, position) WHERE status = 'waiting' OR status = 'failed';

CREATE TABLE tallies (run INTEGER, status TEXT, count INTEGER NOT NULL, PRIMARY KEY (run, status)) WITHOUT ROWID;
CREATE TRIGGER tally_new AFTER INSERT ON items WHEN new.position IS NOT NULL BEGIN
    UPDATE tallies SET count = count + 1 WHERE run = new.run AND status = new.status;
END;
CREATE TRIGGER tally_moved AFTER UPDATE OF status, position ON items
WHEN old.status != new.status OR (old.position IS NULL) != (new.position IS NULL) BEGIN
    UPDATE tallies SET count = count - 1 WHERE run = old.run AND status = old.status AND old.position IS NOT NULL;
    UPDATE tallies SET count = count + 1 WHERE run = new.run AND status = new.status AND new.position IS NOT NULL;
END;

-- How many items of a run's plan have failed for each reason.
CREATE TABLE causes (run INTEGER, reason TEXT, count INTEGER NOT NULL, PRIMARY KEY (run, reason)) WITHOUT ROWID;
CREATE TRIGGER cause_moved AFTER UPDATE OF status, reason, position ON items
WHEN old.status = 'failed' OR new.status = 'failed' BEGIN
    UPDATE causes SET count = count - 1
    WHERE run = old.run AND reason = old.reason AND old.status = 'failed' AND old.position IS NOT NULL;
    INSERT INTO causes SELECT new.run, new.reason, 1 WHERE new.status = 'failed' AND new.position IS NOT NULL
    ON CONFLICT DO UPDATE SET count = count + 1;
END;

-- For charts: how far a run had come, at most once in each second of its work.
CREATE TABLE milestones (
    run INTEGER, worked_ms INTEGER, finished INTEGER NOT NULL, entry INTEGER NOT NULL, PRIMARY KEY (run, worked_ms)
) WITHOUT ROWID;
CREATE TRIGGER milestone_passed AFTER UPDATE OF worked_ms ON runs WHEN new.worked_ms / 1000 > old.worked_ms / 1000 BEGIN
    INSERT INTO milestones SELECT new.id, new.worked_ms, total(count), (SELECT coalesce(max(id), 0) FROM events)
    FROM tallies WHERE run = new.id AND status IN ('completed', 'failed');
END;

-- Whose each report file is: hashes of its path, as a file system that ignores case sees it, and of its item's name.
CREATE TABLE reports (path INTEGER PRIMARY KEY, owner INTEGER NOT NULL, run INTEGER NOT NULL);

CREATE TABLE events (
    id   INTEGER PRIMARY KEY,
    item INTEGER NOT NULL,
    at   INTEGER NOT NULL,
    hash BLOB NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX events_of_item ON events (item);

-- The processes that may be driving items. Each holds a lock on a file of its number.
CREATE TABLE drivers (id INTEGER PRIMARY KEY, run INTEGER);

-- Time and money by model, tool, sub-agent and kind of waiting.
CREATE TABLE uses (
    run INTEGER, kind INTEGER, name TEXT,
    calls INTEGER NOT NULL, ms INTEGER NOT NULL, unpriced INTEGER NOT NULL, usd REAL NOT NULL,
    PRIMARY KEY (run, kind, name)
) WITHOUT ROWID;

-- Money that is set aside for model calls in flight.
CREATE TABLE holds (item INTEGER PRIMARY KEY, run INTEGER NOT NULL, driver INTEGER, usd REAL NOT NULL);

CREATE TABLE writes (
    item     INTEGER NOT NULL,
    call     INTEGER NOT NULL,
    undo     INTEGER NOT NULL,
    root     INTEGER NOT NULL,
    server   TEXT NOT NULL,
    tool     TEXT NOT NULL,
    key      TEXT NOT NULL,
    status   TEXT NOT NULL,
    question TEXT,
    notified TEXT,    -- the question that [notify] was last told of
    driver   INTEGER, -- the last one that changed it
    since    INTEGER NOT NULL,
    entry    TEXT NOT NULL,
    UNIQUE (item, call, undo)
);
CREATE INDEX writes_by_key ON writes (server, tool, key);
CREATE INDEX writes_by_root ON writes (root);
CREATE INDEX writes_by_question ON writes (question) WHERE question IS NOT NULL;
CREATE INDEX writes_open ON writes (status) WHERE status IN ('proposed', 'in_doubt', 'sending');
CREATE INDEX writes_settled ON writes (since)
WHERE question IS NOT NULL AND status != 'proposed' AND status != 'in_doubt';

-- How many writes of each run wait for a person, and the sum of the times since which they do.
CREATE TABLE open_writes (
    run INTEGER, status TEXT, count INTEGER NOT NULL, since INTEGER NOT NULL, PRIMARY KEY (run, status)
) WITHOUT ROWID;
CREATE TRIGGER write_new AFTER INSERT ON writes WHEN new.status IN ('proposed', 'in_doubt') BEGIN
    INSERT INTO open_writes SELECT run, new.status, 1, new.since FROM items WHERE id = new.root
    ON CONFLICT DO UPDATE SET count = count + 1, since = since + excluded.since;
END;
CREATE TRIGGER write_moved AFTER UPDATE OF status, since ON writes
WHEN old.status IN ('proposed', 'in_doubt') OR new.status IN ('proposed', 'in_doubt') BEGIN
    UPDATE open_writes SET count = count - 1, since = since - old.since
    WHERE run = (SELECT run FROM items WHERE id = old.root) AND status = old.status;
    INSERT INTO open_writes SELECT run, new.status, 1, new.since FROM items
    WHERE id = new.root AND new.status IN ('proposed', 'in_doubt')
    ON CONFLICT DO UPDATE SET count = count + 1, since = since + excluded.since;
END;

CREATE TABLE totals (
    run INTEGER, server TEXT, tool TEXT, count INTEGER NOT NULL, amount REAL NOT NULL,
    PRIMARY KEY (run, server, tool)
) WITHOUT ROWID;

CREATE TABLE waits (server TEXT, tool TEXT, key TEXT, root INTEGER, PRIMARY KEY (server, tool, key, root)) WITHOUT ROWID;
CREATE INDEX waits_by_root ON waits (root);

-- The servers' requests for input.
CREATE TABLE questions (
    id       TEXT NOT NULL,
    item     INTEGER NOT NULL,
    root     INTEGER NOT NULL,
    since    INTEGER NOT NULL,
    holder   INTEGER, -- the driver that keeps its call open, if one has to
    notified INTEGER NOT NULL DEFAULT 0,
    inquiry  TEXT NOT NULL,
    response TEXT
);
CREATE INDEX questions_open ON questions (holder) WHERE response IS NULL;
CREATE INDEX questions_by_id ON questions (id);
CREATE INDEX questions_by_item ON questions (item);
CREATE INDEX questions_by_root ON questions (root);

-- What the keys and amounts in `writes` were rendered with.
CREATE TABLE rules (server TEXT, tool TEXT, fingerprint TEXT NOT NULL, PRIMARY KEY (server, tool)) WITHOUT ROWID;
