SELECT json_build_object(
  'version', current_setting('server_version_num')::int,
  'wal_level', current_setting('wal_level'),
  'is_standby', pg_is_in_recovery(),
  'user', quote_ident(current_user),
  -- Amazon RDS grants a role in place of the attribute.
  'may_replicate', (SELECT bool_or(rolname = current_user AND (rolreplication OR rolsuper)
                                   OR rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE')) FROM pg_roles),
  'free_slots', current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots),
  'keeps_unlimited_wal', current_setting('max_slot_wal_keep_size', true) IS NOT DISTINCT FROM '-1',
  'timeline', CASE WHEN pg_is_in_recovery() THEN '' ELSE left(pg_walfile_name(pg_current_wal_lsn()), 8) END,
  'started', extract(epoch FROM pg_postmaster_start_time())::text,
  'database', current_database(),
  'encoding', getdatabaseencoding(),
  'identifier', (SELECT system_identifier FROM pg_control_system()) || '/'
                || (SELECT oid FROM pg_database WHERE datname = current_database())
)::text
