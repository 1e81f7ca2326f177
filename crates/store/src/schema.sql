-- Times are milliseconds since 1970. Names are keys, and BLOBs are records, as encoding.rs lays them out.

-- The revision of the latest write.
CREATE TABLE clock (revision INTEGER NOT NULL);
INSERT INTO clock VALUES (0);

-- One row for each time that the store was opened for writing. `last_revision` is set at the next.
CREATE TABLE epochs (id TEXT NOT NULL UNIQUE, last_revision INTEGER);

-- Small JSON documents. See singletons.rs.
CREATE TABLE singletons (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE databases (
    name TEXT PRIMARY KEY, listed_at INTEGER, unreadable_since INTEGER
) WITHOUT ROWID;

-- Resource links, whether or not they or their targets are in scope.
CREATE TABLE database_links (name TEXT PRIMARY KEY, target TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE table_links (name TEXT PRIMARY KEY, target TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE tables (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    revision INTEGER NOT NULL,
    -- Of the definition as it was read, so that an unchanged table costs no write.
    digest INTEGER NOT NULL,
    -- Of what the definition was made from, so that an unchanged table need not even be read.
    fingerprint INTEGER,
    is_view INTEGER NOT NULL,
    changed_at INTEGER NOT NULL,
    columns_since INTEGER NOT NULL,
    -- Set while listings lack the table and Glue does not confirm that it is gone.
    missing_since INTEGER,
    -- How often Glue's entry has been replaced.
    version INTEGER,
    -- Whether it belongs to another account or region, or to a federated source.
    is_foreign INTEGER NOT NULL DEFAULT 0,
    -- Whether the definition is second best, because the table's own metadata could not be read.
    is_degraded INTEGER NOT NULL DEFAULT 0,
    columns_bytes INTEGER NOT NULL,
    sql_bytes INTEGER NOT NULL,
    object BLOB NOT NULL,
    -- The scraper's own state, which any release may discard.
    metadata BLOB,
    definition BLOB NOT NULL
);
CREATE INDEX tables_by_revision ON tables (revision);
CREATE INDEX missing_tables ON tables (name) WHERE missing_since IS NOT NULL;

-- Tables that left without Glue confirming it, so that their return is no change. Here a name is its digest.
CREATE TABLE unconfirmed_drops (name INTEGER PRIMARY KEY, at INTEGER NOT NULL);

-- What Glue said of a table when it was asked by name, since its database was last listed.
-- `is_found` is NULL where Glue would not tell.
CREATE TABLE lookups (name TEXT PRIMARY KEY, at INTEGER NOT NULL, is_found INTEGER, answer BLOB NOT NULL);

-- Columns that a table is known to have had throughout a period.
CREATE TABLE past_columns (name TEXT NOT NULL, since INTEGER NOT NULL, until INTEGER NOT NULL, columns BLOB NOT NULL);
CREATE INDEX past_columns_by_name ON past_columns (name, until);

CREATE TABLE measurements (
    table_id INTEGER PRIMARY KEY,
    -- It rises only when a number changes.
    revision INTEGER NOT NULL,
    changed_at INTEGER NOT NULL,
    measurement BLOB NOT NULL,
    -- The scraper's own state, which any release may discard.
    cache BLOB
);
CREATE INDEX measurements_by_revision ON measurements (revision);

CREATE TABLE past_metrics (
    table_id INTEGER NOT NULL,
    at INTEGER NOT NULL,
    metrics BLOB NOT NULL,
    -- When the last cycle before it began. The numbers before these still held then.
    previous_cycle_at INTEGER,
    PRIMARY KEY (table_id, at)
) WITHOUT ROWID;

CREATE TABLE changes (revision INTEGER PRIMARY KEY, at INTEGER NOT NULL, change BLOB NOT NULL);

-- Runs that differ only in their literals share a row, which is found by a digest of its content.
CREATE TABLE statements (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    digest INTEGER NOT NULL,
    last_day INTEGER NOT NULL,
    summary BLOB NOT NULL,
    sql BLOB NOT NULL
);

CREATE TABLE queries (
    revision INTEGER PRIMARY KEY,
    -- Of its id.
    digest INTEGER NOT NULL,
    id TEXT NOT NULL,
    workgroup TEXT NOT NULL,
    started_at INTEGER NOT NULL,
    finished_at INTEGER NOT NULL,
    status INTEGER NOT NULL,
    scanned_bytes INTEGER NOT NULL,
    cost_usd REAL,
    statement INTEGER NOT NULL,
    exact_hash INTEGER,
    role TEXT,
    user TEXT,
    details BLOB NOT NULL
);
CREATE INDEX queries_by_time ON queries (finished_at);

CREATE TABLE workgroups (name TEXT PRIMARY KEY, history_window BLOB NOT NULL) WITHOUT ROWID;

-- Which part of a workgroup's history the queries up to this revision complete.
CREATE TABLE history_progress (revision INTEGER PRIMARY KEY, at INTEGER NOT NULL, progress BLOB NOT NULL);

-- Traces and their resolved origins, shared like statements.
CREATE TABLE traces (
    id INTEGER PRIMARY KEY AUTOINCREMENT, digest INTEGER NOT NULL, last_day INTEGER NOT NULL, content BLOB NOT NULL
);

-- Successful statements that fill, create, alter, rename or drop a table. Here a name is its digest.
CREATE TABLE writes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    -- Of its query's id.
    digest INTEGER NOT NULL,
    at INTEGER NOT NULL,
    target INTEGER NOT NULL,
    starts_afresh INTEGER NOT NULL,
    trace INTEGER NOT NULL,
    -- The lasting tables that its rows came from, once short-lived ones are joined through.
    origins INTEGER,
    -- The lasting table that it fills, if there is one.
    destination INTEGER,
    -- Whether some of its columns could not be traced, as of when it was last resolved.
    is_untraced INTEGER NOT NULL DEFAULT 0,
    is_stale INTEGER NOT NULL
);
CREATE INDEX writes_by_target ON writes (target, at);
CREATE INDEX writes_by_destination ON writes (destination, at, origins, starts_afresh) WHERE destination IS NOT NULL;
CREATE INDEX untraced_writes ON writes (at) WHERE is_untraced;
CREATE INDEX stale_writes ON writes (at) WHERE is_stale;

CREATE TABLE write_sources (
    source INTEGER NOT NULL, at INTEGER NOT NULL, write INTEGER NOT NULL, PRIMARY KEY (source, at, write)
) WITHOUT ROWID;

-- Finds the rows of four tables, up to the marks in `indexed_through`. See digest_index.rs.
CREATE TABLE digests (digest INTEGER PRIMARY KEY, row INTEGER NOT NULL);
CREATE TABLE indexed_through (
    queries INTEGER NOT NULL, statements INTEGER NOT NULL, writes INTEGER NOT NULL, traces INTEGER NOT NULL
);
INSERT INTO indexed_through VALUES (0, 0, 0, 0);
CREATE TRIGGER queries_deleted AFTER DELETE ON queries BEGIN DELETE FROM digests WHERE digest = old.digest; END;
CREATE TRIGGER statements_deleted AFTER DELETE ON statements BEGIN DELETE FROM digests WHERE digest = old.digest; END;
CREATE TRIGGER writes_deleted AFTER DELETE ON writes BEGIN DELETE FROM digests WHERE digest = old.digest; END;
CREATE TRIGGER traces_deleted AFTER DELETE ON traces BEGIN DELETE FROM digests WHERE digest = old.digest; END;

-- Tables whose edges must be worked out again from their writes.
CREATE TABLE stale_lineage (name TEXT PRIMARY KEY) WITHOUT ROWID;

-- The edges into each table. A row without edges tells destinations that they were withdrawn.
CREATE TABLE lineage (
    source INTEGER NOT NULL,
    name TEXT NOT NULL,
    revision INTEGER NOT NULL,
    changed_at INTEGER NOT NULL,
    is_empty INTEGER NOT NULL,
    -- When the edge that will expire first was last seen.
    oldest_at INTEGER,
    edges BLOB NOT NULL,
    UNIQUE (source, name)
);
CREATE INDEX lineage_by_revision ON lineage (source, revision);
CREATE INDEX lineage_by_age ON lineage (oldest_at) WHERE oldest_at IS NOT NULL;

CREATE TABLE lineage_upstreams (
    upstream INTEGER NOT NULL, source INTEGER NOT NULL, name TEXT NOT NULL, PRIMARY KEY (upstream, source, name)
) WITHOUT ROWID;

-- What views read before they changed or were dropped. Here a name is its digest.
CREATE TABLE past_view_inputs (
    view INTEGER NOT NULL, input INTEGER NOT NULL, until INTEGER NOT NULL, PRIMARY KEY (view, input)
) WITHOUT ROWID;
