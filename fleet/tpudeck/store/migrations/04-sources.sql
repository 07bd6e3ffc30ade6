-- Slices of different providers can share a zone and a name, so the source joins the keys.
ALTER TABLE stretches ADD COLUMN source TEXT DEFAULT 'tpu';
ALTER TABLE voided ADD COLUMN source TEXT DEFAULT 'tpu';

ALTER TABLE running RENAME TO unsourced;
CREATE TABLE running (
    project TEXT, zone TEXT, accelerator TEXT, pricing TEXT, name TEXT, owner TEXT,
    incarnation TEXT, lineage TEXT, rate TEXT, tabled INTEGER, basis INTEGER,
    start INTEGER, end INTEGER, source TEXT, PRIMARY KEY (project, name, zone, source)
);
INSERT INTO running SELECT *, 'tpu' FROM unsourced;
DROP TABLE unsourced;

ALTER TABLE slices RENAME TO unsourced;
CREATE TABLE slices (
    project TEXT, zone TEXT, name TEXT, seen REAL, slice BLOB, source TEXT,
    PRIMARY KEY (project, zone, name, source)
);
INSERT INTO slices SELECT *, 'tpu' FROM unsourced;
DROP TABLE unsourced;
