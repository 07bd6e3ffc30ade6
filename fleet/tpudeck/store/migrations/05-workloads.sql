-- A cluster forgets a workload soon after its end. These outlive it.
CREATE TABLE workloads (
    run TEXT PRIMARY KEY, project TEXT, zone TEXT, name TEXT, source TEXT, submitted REAL,
    slice BLOB, news BLOB
);
-- How far each container's log has been copied. `disk` is its journal's.
CREATE TABLE pod_logs (
    run TEXT, disk TEXT, worker INTEGER, attempt INTEGER, number INTEGER, place BLOB,
    PRIMARY KEY (run, disk)
)
