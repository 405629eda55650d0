-- Lets a reader see a file of schema 3 as one of schema 4, without changing the file.
CREATE TEMP VIEW requests AS SELECT *, NULL AS team, NULL AS user, NULL AS tags,
    NULL AS served_model, NULL AS provider_request_id, NULL AS waited_for, NULL AS cost_source
FROM main.requests;
CREATE TEMP TABLE request_ids (block, hash, row);
CREATE TEMP VIEW indexed AS SELECT 0 AS last_row;
CREATE TEMP VIEW client_keys AS
SELECT *, NULL AS origin, NULL AS overlap_ends, 0 AS changed, 0 AS narrowed FROM main.client_keys;
CREATE TEMP TABLE teams (name, terms, changed, revision);
