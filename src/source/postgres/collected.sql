-- Each table with whether the publication $1 has it. $2 says whether partitions go under their roots' names.
WITH published AS (SELECT schemaname, tablename FROM pg_publication_tables WHERE pubname = $1),
tables AS (
  SELECT c.*, nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE CASE WHEN $2 THEN relkind IN ('r', 'p') AND NOT relispartition ELSE relkind = 'r' END
    AND relpersistence <> 't' AND nspname NOT IN ('pg_catalog', 'information_schema')
    AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e'))
SELECT coalesce(json_agg(json_build_object(
  'schema', nspname, 'name', relname,
  'quoted', CASE relkind WHEN 'r' THEN 'ONLY ' ELSE '' END || format('%I.%I', nspname, relname),
  'is_published', (nspname, relname) IN (SELECT * FROM published),
  'is_owned', pg_has_role(relowner, 'USAGE'),
  'is_readable', has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(t.oid, 'SELECT')
                 AND NOT row_security_active(t.oid),
  'is_logged', parts.is_logged,
  'has_identity', parts.has_identity AND EXISTS (SELECT FROM pg_index WHERE indrelid = t.oid AND indisprimary),
  'sends_full_rows', parts.sends_full_rows,
  'generated', ARRAY(SELECT attname FROM pg_attribute a
                     WHERE attrelid = t.oid AND NOT attisdropped AND to_jsonb(a) ->> 'attgenerated' <> ''),
  'version', md5(concat_ws(' ', t.oid, parts.files,
    (SELECT r.oid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid WHERE pubname = $1 AND prrelid = t.oid),
    (SELECT string_agg(attname || xmin::text, ' ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = t.oid AND attnum > 0)))
  ) ORDER BY t.oid), '[]')::text
FROM tables t, LATERAL (
  WITH RECURSIVE tree(id) AS (
    SELECT t.oid UNION ALL SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = id WHERE t.relkind = 'p')
  SELECT coalesce(bool_and(relpersistence = 'p'), true) AS is_logged,
    coalesce(bool_and(relreplident = 'f'), true) AS sends_full_rows,
    coalesce(bool_and(relreplident = 'd' AND EXISTS (SELECT FROM pg_index WHERE indrelid = id AND indisprimary AND indimmediate)), true)
      OR bool_and(relreplident = 'f') AS has_identity,
    -- No event tells of a partition that is attached, detached or truncated.
    string_agg(id || ':' || relfilenode, ' ' ORDER BY id) FILTER (WHERE relispartition) AS files
  FROM tree JOIN pg_class ON oid = id WHERE relkind = 'r') parts
