apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rdipipelines.rdi-operator.dev
spec:
  group: rdi-operator.dev
  names:
    kind: RdiPipeline
    singular: rdipipeline
    plural: rdipipelines
    shortNames:
    - rdip
    categories:
    - rdi
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
        labelSelectorPath: .status.selector
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Phase
      type: string
      jsonPath: .status.displayPhase
    - name: Jobs
      type: string
      jsonPath: .status.jobs
    - name: Lag
      type: string
      jsonPath: .status.lag
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    schema:
      openAPIV3Schema:
        description: Where changes come from, and the Redis servers that they go to.
        type: object
        x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              id:
                type: string
                description: The name under which the pipeline keeps its state in Redis. Default `<namespace>.<name>`, or `rdi` for a folder.
              sources:
                type: object
                additionalProperties:
                  type: object
                  properties:
                    type:
                      type: string
                      enum:
                      - cdc
                      - external
                      - flink
                      - riotx
                      description: "`cdc` (default): the processor reads the database under `connection`. `external`: Debezium Server, or another program, appends change events to Redis streams in `state`."
                    collector:
                      type: string
                      enum:
                      - debezium
                      - external
                      description: "For a `cdc` source. `debezium`: the processor runs Debezium Server for it, which is the default for Oracle, SQL Server and MongoDB. `external`: you run that yourself, with the output of `rdi collector-config`."
                    name:
                      type: string
                      description: A title for people to read.
                    active:
                      type: boolean
                      description: False leaves the source unread. Default true.
                    streams:
                      type: string
                      description: A glob for the streams to read. Default `data:{rdi}:*`, or `data:{rdi}:<source>.*` with several sources.
                    unmatched:
                      type: string
                      enum:
                      - park
                      - discard
                      description: "What happens at an entry that no job selects: `park` (default) leaves its stream alone, `discard` drops the entry."
                    full_rows:
                      type: boolean
                      description: Says that deletes carry the whole old row, as under PostgreSQL's REPLICA IDENTITY FULL. Default false.
                    connection:
                      type: object
                      properties:
                        type:
                          type: string
                          enum:
                          - postgresql
                          - mysql
                          - mariadb
                          - oracle
                          - sqlserver
                          - mongodb
                          - spanner
                          - snowflake
                          description: The kind of database. By default, the one that `url` starts with.
                        url:
                          type: string
                          description: The address, the login and TLS options as a `postgresql://` or `mysql://` URL. Other settings override it.
                          maxLength: 1024
                          x-kubernetes-validations:
                          - rule: "!self.matches(r'://[^/:]*:[^$@][^/@]*@|password=[^$&]')"
                            message: a resource must not hold a password; write ${SECRET/KEY}, or write ${NAME} and list a Secret with the key NAME under spec.secrets
                        host:
                          type: string
                          description: The server's name or address.
                        port:
                          description: The server's port.
                          x-kubernetes-int-or-string: true
                        database:
                          type: string
                          description: The database's name.
                        user:
                          type: string
                          description: The user to log in as.
                        password:
                          type: string
                          description: In a resource, only `${NAME}`.
                          maxLength: 256
                          x-kubernetes-validations:
                          - rule: self.matches(r'^(\$\{([a-z0-9][-.a-z0-9]*/)?[-_a-zA-Z0-9][-._a-zA-Z0-9]*\})*$')
                            message: a resource must not hold a password; write ${SECRET/KEY}, or write ${NAME} and list a Secret with the key NAME under spec.secrets
                        password_file:
                          type: string
                          description: A file with the password, which is read again when it changes.
                        connection_string:
                          type: string
                          description: "For MongoDB: the URI."
                        project_id:
                          type: string
                          description: "For Spanner: the project."
                        instance_id:
                          type: string
                          description: "For Spanner: the instance."
                        database_id:
                          type: string
                          description: "For Spanner: the database."
                        emulator_host:
                          type: string
                          description: "For Spanner: the emulator's address."
                        use_credentials_file:
                          type: boolean
                          description: "For Spanner: whether to log in with a credentials file."
                        change_streams:
                          type: object
                          description: "For Spanner: the change streams."
                          x-kubernetes-preserve-unknown-fields: true
                        warehouse:
                          type: string
                          description: "For Snowflake: the warehouse."
                        role:
                          type: string
                          description: "For Snowflake: the role."
                        cdcDatabase:
                          type: string
                          description: "For Snowflake: the database of the streams."
                        cdcSchema:
                          type: string
                          description: "For Snowflake: the schema of the streams."
                      description: The database. An external source has none.
                      x-kubernetes-preserve-unknown-fields: true
                    schemas:
                      type: array
                      items:
                        type: string
                      description: The schemas to capture. For an external source, set this in Debezium.
                    databases:
                      type: array
                      items:
                        type: string
                      description: The databases to capture. For an external source, set this in Debezium.
                    tables:
                      type: object
                      additionalProperties:
                        type: object
                        properties:
                          columns:
                            type: array
                            items:
                              type: string
                            description: The only columns to capture.
                          exclude_columns:
                            type: array
                            items:
                              type: string
                            description: Columns not to capture.
                          keys:
                            type: array
                            items:
                              type: string
                            description: The columns that identify a row.
                          snapshot_sql:
                            type: string
                            description: The query for the first load.
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      description: The tables to capture, by name. For an external source, set this in Debezium.
                    backfill_rows_per_second:
                      type: integer
                      minimum: 1
                      description: "For a `cdc` source: the most rows that backfills read in a second. By default there is no limit."
                      maximum: 4294967295
                    advanced:
                      type: object
                      properties:
                        source:
                          type: object
                          description: Debezium's connector properties. For an external source, set them in Debezium.
                          x-kubernetes-preserve-unknown-fields: true
                        sink:
                          type: object
                          description: Tunes RDI's own runtime. Accepted, with no effect.
                          x-kubernetes-preserve-unknown-fields: true
                        quarkus:
                          type: object
                          description: Tunes RDI's own runtime. Accepted, with no effect.
                          x-kubernetes-preserve-unknown-fields: true
                        flink:
                          type: object
                          description: Tunes RDI's own runtime. Accepted, with no effect.
                          x-kubernetes-preserve-unknown-fields: true
                        resources:
                          type: object
                          description: Tunes RDI's own runtime. Accepted, with no effect.
                          x-kubernetes-preserve-unknown-fields: true
                        riotx:
                          type: object
                          description: Tunes RDI's own runtime. Accepted, with no effect.
                          x-kubernetes-preserve-unknown-fields: true
                        java_options:
                          type: string
                          description: "For a collector: options of its Java process, such as `-Xmx2g`."
                      description: Settings for RDI's collector.
                      x-kubernetes-preserve-unknown-fields: true
                    logging:
                      type: object
                      properties:
                        level:
                          type: string
                          description: RDI's log level.
                      description: Tunes RDI's own runtime. Accepted, with no effect.
                      x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-preserve-unknown-fields: true
                description: Where changes come from, by name.
                maxProperties: 256
              targets:
                type: object
                additionalProperties:
                  type: object
                  properties:
                    connection:
                      type: object
                      properties:
                        type:
                          type: string
                          enum:
                          - redis
                          description: Always `redis`.
                        url:
                          type: string
                          description: The address and the login as a `redis://` or `rediss://` URL. The other fields override it.
                          maxLength: 1024
                          x-kubernetes-validations:
                          - rule: "!self.matches(r'://[^/:]*:[^$@][^/@]*@|password=[^$&]')"
                            message: a resource must not hold a password; write ${SECRET/KEY}, or write ${NAME} and list a Secret with the key NAME under spec.secrets
                        host:
                          type: string
                          description: The server's name or address.
                        port:
                          description: Default 6379, or 26379 for a Sentinel.
                          x-kubernetes-int-or-string: true
                        more_hosts:
                          type: array
                          items:
                            type: string
                          description: Further nodes of a Cluster, or further Sentinels, each as `host:port`. They are tried when `host` is down.
                        sentinel_master:
                          type: string
                          description: Says that `host` is a Sentinel, and names the primary that it is asked for.
                        sentinel_user:
                          type: string
                          description: The ACL user for the Sentinels.
                        sentinel_password:
                          type: string
                          description: The password for the Sentinels. In a resource, only `${NAME}`.
                          maxLength: 256
                          x-kubernetes-validations:
                          - rule: self.matches(r'^(\$\{([a-z0-9][-.a-z0-9]*/)?[-_a-zA-Z0-9][-._a-zA-Z0-9]*\})*$')
                            message: a resource must not hold a password; write ${SECRET/KEY}, or write ${NAME} and list a Secret with the key NAME under spec.secrets
                        db:
                          description: The database number. Default 0.
                          x-kubernetes-int-or-string: true
                        user:
                          type: string
                          description: The ACL user.
                        password:
                          type: string
                          description: In a resource, only `${NAME}`.
                          maxLength: 256
                          x-kubernetes-validations:
                          - rule: self.matches(r'^(\$\{([a-z0-9][-.a-z0-9]*/)?[-_a-zA-Z0-9][-._a-zA-Z0-9]*\})*$')
                            message: a resource must not hold a password; write ${SECRET/KEY}, or write ${NAME} and list a Secret with the key NAME under spec.secrets
                        password_file:
                          type: string
                          description: A file with the password, which is read again when it changes.
                        tls:
                          description: Connects with TLS. Default true if `cacert` or `cert` is given.
                          x-kubernetes-preserve-unknown-fields: true
                        cacert:
                          type: string
                          description: "The CA certificates to trust instead of the system's: a path or PEM text."
                        cert:
                          type: string
                          description: "The client certificate: a path or PEM text."
                        key:
                          type: string
                          description: "The client certificate's private key: a path, or PEM text from `${NAME}`."
                          maxLength: 4096
                          x-kubernetes-validations:
                          - rule: "!self.contains('PRIVATE KEY')"
                            message: a resource must not hold a private key; write ${SECRET/KEY}, or write ${NAME} and list a Secret with the key NAME under spec.secrets
                        key_password:
                          type: string
                          description: "Opens a `key` that is encrypted as PKCS #8. In a resource, only `${NAME}`."
                          maxLength: 256
                          x-kubernetes-validations:
                          - rule: self.matches(r'^(\$\{([a-z0-9][-.a-z0-9]*/)?[-_a-zA-Z0-9][-._a-zA-Z0-9]*\})*$')
                            message: a resource must not hold a password; write ${SECRET/KEY}, or write ${NAME} and list a Secret with the key NAME under spec.secrets
                      description: How to reach the server. Any value may hold `${NAME}`, which is filled in from a Secret's key or the environment.
                      x-kubernetes-preserve-unknown-fields: true
                    name:
                      type: string
                      description: A title for people to read.
                  required:
                  - connection
                  x-kubernetes-preserve-unknown-fields: true
                description: The Redis servers that jobs write to, by name. An output that names none uses `target`.
                maxProperties: 256
              state:
                type: object
                properties:
                  connection:
                    type: object
                    properties:
                      type:
                        type: string
                        enum:
                        - redis
                        description: Always `redis`.
                      url:
                        type: string
                        description: The address and the login as a `redis://` or `rediss://` URL. The other fields override it.
                        maxLength: 1024
                        x-kubernetes-validations:
                        - rule: "!self.matches(r'://[^/:]*:[^$@][^/@]*@|password=[^$&]')"
                          message: a resource must not hold a password; write ${SECRET/KEY}, or write ${NAME} and list a Secret with the key NAME under spec.secrets
                      host:
                        type: string
                        description: The server's name or address.
                      port:
                        description: Default 6379, or 26379 for a Sentinel.
                        x-kubernetes-int-or-string: true
                      more_hosts:
                        type: array
                        items:
                          type: string
                        description: Further nodes of a Cluster, or further Sentinels, each as `host:port`. They are tried when `host` is down.
                      sentinel_master:
                        type: string
                        description: Says that `host` is a Sentinel, and names the primary that it is asked for.
                      sentinel_user:
                        type: string
                        description: The ACL user for the Sentinels.
                      sentinel_password:
                        type: string
                        description: The password for the Sentinels. In a resource, only `${NAME}`.
                        maxLength: 256
                        x-kubernetes-validations:
                        - rule: self.matches(r'^(\$\{([a-z0-9][-.a-z0-9]*/)?[-_a-zA-Z0-9][-._a-zA-Z0-9]*\})*$')
                          message: a resource must not hold a password; write ${SECRET/KEY}, or write ${NAME} and list a Secret with the key NAME under spec.secrets
                      db:
                        description: The database number. Default 0.
                        x-kubernetes-int-or-string: true
                      user:
                        type: string
                        description: The ACL user.
                      password:
                        type: string
                        description: In a resource, only `${NAME}`.
                        maxLength: 256
                        x-kubernetes-validations:
                        - rule: self.matches(r'^(\$\{([a-z0-9][-.a-z0-9]*/)?[-_a-zA-Z0-9][-._a-zA-Z0-9]*\})*$')
                          message: a resource must not hold a password; write ${SECRET/KEY}, or write ${NAME} and list a Secret with the key NAME under spec.secrets
                      password_file:
                        type: string
                        description: A file with the password, which is read again when it changes.
                      tls:
                        description: Connects with TLS. Default true if `cacert` or `cert` is given.
                        x-kubernetes-preserve-unknown-fields: true
                      cacert:
                        type: string
                        description: "The CA certificates to trust instead of the system's: a path or PEM text."
                      cert:
                        type: string
                        description: "The client certificate: a path or PEM text."
                      key:
                        type: string
                        description: "The client certificate's private key: a path, or PEM text from `${NAME}`."
                        maxLength: 4096
                        x-kubernetes-validations:
                        - rule: "!self.contains('PRIVATE KEY')"
                          message: a resource must not hold a private key; write ${SECRET/KEY}, or write ${NAME} and list a Secret with the key NAME under spec.secrets
                      key_password:
                        type: string
                        description: "Opens a `key` that is encrypted as PKCS #8. In a resource, only `${NAME}`."
                        maxLength: 256
                        x-kubernetes-validations:
                        - rule: self.matches(r'^(\$\{([a-z0-9][-.a-z0-9]*/)?[-_a-zA-Z0-9][-._a-zA-Z0-9]*\})*$')
                          message: a resource must not hold a password; write ${SECRET/KEY}, or write ${NAME} and list a Secret with the key NAME under spec.secrets
                    description: How to reach the server. Any value may hold `${NAME}`, which is filled in from a Secret's key or the environment.
                    x-kubernetes-preserve-unknown-fields: true
                  name:
                    type: string
                    description: A title for people to read.
                required:
                - connection
                description: "The Redis for incoming streams, progress and rejected records. Default: the target named `target`."
                x-kubernetes-preserve-unknown-fields: true
              processors:
                type: object
                properties:
                  target_data_type:
                    type: string
                    enum:
                    - hash
                    - json
                    description: The type of an output that names none. Default `hash`.
                  json_update_strategy:
                    type: string
                    enum:
                    - replace
                    - merge
                    description: The `on_update` of a JSON output that has none. Default `replace`.
                  use_native_json_merge:
                    type: boolean
                    description: "True (default): a JSON merge follows RFC 7396. False: it sets top-level members and stores nulls."
                  error_handling:
                    type: string
                    enum:
                    - dlq
                    - ignore
                    description: "`dlq` (default) keeps rejected records in a dead-letter stream. `ignore` only counts them."
                  dlq_max_messages:
                    description: The most records in each dead-letter stream. Default 1000.
                    x-kubernetes-int-or-string: true
                  dlq_overflow:
                    type: string
                    enum:
                    - park
                    - evict
                    description: "When a dead-letter stream is full: `park` (default) stops its source stream, `evict` drops the oldest record."
                  max_event_bytes:
                    type: integer
                    minimum: 1024
                    description: The size of the largest event, and of the largest value that an expression may build. Default 16 MiB.
                    maximum: 536870912
                  read_batch_size:
                    description: The most events in a batch. Default 2000.
                    x-kubernetes-int-or-string: true
                  wait_enabled:
                    type: boolean
                    description: Waits for one replica of the target to have each batch. Default false.
                  wait_timeout:
                    description: How long to wait for the replica, in milliseconds. Default 1000.
                    x-kubernetes-int-or-string: true
                  retry_on_replica_failure:
                    type: boolean
                    description: Whether a batch that no replica confirmed is written again (default) or taken as done.
                  type:
                    type: string
                    enum:
                    - classic
                    - flink
                    description: "RDI's choice of engine. Its only effect: under `flink` (default) the aliases in `advanced` win, and under `classic` they are ignored."
                  advanced:
                    type: object
                    properties:
                      source:
                        type: object
                        description: "`batch.size` stands for `read_batch_size`."
                        x-kubernetes-preserve-unknown-fields: true
                      target:
                        type: object
                        description: "`wait.enabled`, `wait.write.timeout.ms` and `wait.retry.enabled` stand for the three replica settings."
                        x-kubernetes-preserve-unknown-fields: true
                      dlq:
                        type: object
                        description: "`max.len` stands for `dlq_max_messages`."
                        x-kubernetes-preserve-unknown-fields: true
                      processor:
                        type: object
                        description: "`default.data.type`, `default.json.update.strategy` and `dlq.enabled` stand for the settings of like names."
                        x-kubernetes-preserve-unknown-fields: true
                      flink:
                        type: object
                        description: Tunes RDI's own runtime. Accepted, with no effect.
                        x-kubernetes-preserve-unknown-fields: true
                      resources:
                        type: object
                        description: Tunes RDI's own runtime. Accepted, with no effect.
                        x-kubernetes-preserve-unknown-fields: true
                    description: Settings for RDI's Flink engine.
                    x-kubernetes-preserve-unknown-fields: true
                  read_batch_timeout_ms:
                    description: Tunes RDI's own runtime. Accepted, with no effect.
                    x-kubernetes-int-or-string: true
                  duration:
                    description: Tunes RDI's own runtime. Accepted, with no effect.
                    x-kubernetes-int-or-string: true
                  write_batch_size:
                    description: Tunes RDI's own runtime. Accepted, with no effect.
                    x-kubernetes-int-or-string: true
                  enable_async_processing:
                    type: boolean
                    description: Tunes RDI's own runtime. Accepted, with no effect.
                  batch_queue_size:
                    description: Tunes RDI's own runtime. Accepted, with no effect.
                    x-kubernetes-int-or-string: true
                  ack_queue_size:
                    description: Tunes RDI's own runtime. Accepted, with no effect.
                    x-kubernetes-int-or-string: true
                  dedup:
                    type: boolean
                    description: Tunes RDI's own runtime. Accepted, with no effect.
                  dedup_max_size:
                    description: Tunes RDI's own runtime. Accepted, with no effect.
                    x-kubernetes-int-or-string: true
                  dedup_strategy:
                    type: string
                    description: Tunes RDI's own runtime. Accepted, with no effect.
                  initial_sync_processes:
                    description: Tunes RDI's own runtime. Accepted, with no effect.
                    x-kubernetes-int-or-string: true
                  idle_sleep_time_ms:
                    description: Tunes RDI's own runtime. Accepted, with no effect.
                    x-kubernetes-int-or-string: true
                  idle_streams_check_interval_ms:
                    description: Tunes RDI's own runtime. Accepted, with no effect.
                    x-kubernetes-int-or-string: true
                  busy_streams_check_interval_ms:
                    description: Tunes RDI's own runtime. Accepted, with no effect.
                    x-kubernetes-int-or-string: true
                  retry_max_attempts:
                    description: Tunes RDI's own runtime. Accepted, with no effect.
                    x-kubernetes-int-or-string: true
                  retry_initial_delay_ms:
                    description: Tunes RDI's own runtime. Accepted, with no effect.
                    x-kubernetes-int-or-string: true
                  retry_max_delay_ms:
                    description: Tunes RDI's own runtime. Accepted, with no effect.
                    x-kubernetes-int-or-string: true
                  on_failed_retry_interval:
                    description: Tunes RDI's own runtime. Accepted, with no effect.
                    x-kubernetes-int-or-string: true
                  logging:
                    type: object
                    properties:
                      level:
                        type: string
                        description: RDI's log level.
                    description: Tunes RDI's own runtime. Accepted, with no effect.
                    x-kubernetes-preserve-unknown-fields: true
                description: Defaults for jobs, and how failures are handled.
                x-kubernetes-preserve-unknown-fields: true
              verify:
                type: object
                properties:
                  enabled:
                    type: boolean
                    description: False leaves only the passes that the annotation `rdi-operator.dev/verify` asks for. Default true.
                  interval:
                    type: string
                    description: The time from the end of one pass to the start of the next, such as `30m` or `7d`. Default `24h`.
                  rowsPerSecond:
                    type: integer
                    minimum: 1
                    description: The most rows of one database that are compared in a second. Default 2000.
                    maximum: 4294967295
                  repair:
                    type: boolean
                    description: False only reports drift. Default true.
                description: The background check, which compares Redis with the databases and mends what differs.
                x-kubernetes-preserve-unknown-fields: true
              secrets:
                type: array
                items:
                  type: string
                description: Secrets in this namespace whose keys fill in `${NAME}`. One that only `${SECRET/KEY}` names need not be listed.
              replicas:
                type: integer
                minimum: 0
                maximum: 256
                description: The number of processor pods. Each stream is read by one of them. Default 1.
                default: 1
              suspend:
                type: boolean
                description: Stops the processor pods. Events wait in their streams.
              reclaimPolicy:
                type: string
                enum:
                - Delete
                - Retain
                description: Whether deleting the pipeline removes its own `rdi:` keys, slots and publications (`Delete`, the default) or not (`Retain`). Synced data always stays.
              pod:
                type: object
                properties:
                  resources:
                    type: object
                    properties:
                      requests:
                        type: object
                        additionalProperties:
                          description: A number, or text that is one once each `${NAME}` is filled in.
                          x-kubernetes-int-or-string: true
                        description: As in a container.
                      limits:
                        type: object
                        additionalProperties:
                          description: A number, or text that is one once each `${NAME}` is filled in.
                          x-kubernetes-int-or-string: true
                        description: As in a container.
                    description: Replaces the default CPU and memory settings.
                    x-kubernetes-preserve-unknown-fields: true
                  nodeSelector:
                    type: object
                    additionalProperties:
                      type: string
                    description: As in a pod.
                  tolerations:
                    type: array
                    items:
                      description: The pod this Toleration is attached to tolerates any taint that matches the triple <key,value,effect> using the matching operator <operator>.
                      type: object
                      properties:
                        effect:
                          description: Effect indicates the taint effect to match. Empty means match all taint effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: Key is the taint key that the toleration applies to. Empty means match all taint keys. If the key is empty, operator must be Exists; this combination means to match all values and all keys.
                          type: string
                        operator:
                          description: Operator represents a key's relationship to the value. Valid operators are Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so that a pod can tolerate all taints of a particular category.
                          type: string
                        tolerationSeconds:
                          description: TolerationSeconds represents the period of time the toleration (which must be of effect NoExecute, otherwise this field is ignored) tolerates the taint. By default, it is not set, which means tolerate the taint forever (do not evict). Zero and negative values will be treated as 0 (evict immediately) by the system.
                          type: integer
                        value:
                          description: Value is the taint value the toleration matches to. If the operator is Exists, the value should be empty, otherwise just a regular string.
                          type: string
                      x-kubernetes-preserve-unknown-fields: true
                    description: As in a pod.
                  affinity:
                    type: object
                    description: As in a pod.
                    x-kubernetes-preserve-unknown-fields: true
                  priorityClassName:
                    type: string
                    description: As in a pod.
                  topologySpreadConstraints:
                    type: array
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    description: As in a pod.
                  serviceAccountName:
                    type: string
                    description: As in a pod.
                  securityContext:
                    type: object
                    description: As in a pod. It is laid over the default, which sets runAsNonRoot and the RuntimeDefault seccomp profile.
                    x-kubernetes-preserve-unknown-fields: true
                  initContainers:
                    type: array
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    description: "As in a pod. One with `restartPolicy: Always` is a sidecar."
                  volumes:
                    type: array
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    description: As in a pod, but for hostPath.
                  volumeMounts:
                    type: array
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    description: For the processor's container.
                  env:
                    type: array
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    description: For the processor's container.
                  labels:
                    type: object
                    additionalProperties:
                      type: string
                    description: More labels for the pods.
                  annotations:
                    type: object
                    additionalProperties:
                      type: string
                    description: More annotations for the pods.
                description: Settings for the processor pods.
                x-kubernetes-preserve-unknown-fields: true
              secret-providers:
                type: object
                description: "Not supported: list Kubernetes Secrets under `secrets`."
                x-kubernetes-preserve-unknown-fields: true
              metadata:
                type: object
                properties:
                  name:
                    type: string
                    description: A title.
                  description:
                    type: string
                    description: What the pipeline is for.
                  revision:
                    type: integer
                    minimum: 0
                    description: A revision number.
                    maximum: 4294967295
                  tags:
                    type: array
                    items:
                      type: string
                    description: Tags.
                description: Tunes RDI's own runtime. Accepted, with no effect.
                x-kubernetes-preserve-unknown-fields: true
            description: Where changes come from, and the Redis servers that they go to.
            x-kubernetes-validations:
            - rule: has(self.id) == has(oldSelf.id) && (!has(self.id) || self.id == oldSelf.id)
              message: id cannot be changed, since the pipeline's streams are owned in that name
            required:
            - sources
            - targets
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
                description: The generation that this status describes.
              acceptedGeneration:
                type: integer
                description: The last generation that was valid, which is the one that processors are given.
              phase:
                type: string
                enum:
                - Pending
                - Backfilling
                - Streaming
                - Parked
                - Suspended
                - Invalid
                description: One word for the state.
              displayPhase:
                type: string
                description: The phase, with the progress of a backfill, as `kubectl get` shows it.
              message:
                type: string
                description: The state in a sentence.
              lag:
                type: string
                description: The age of the oldest change that is waiting, such as `12s`.
              warnings:
                type: array
                items:
                  type: string
                description: What is legal, and probably not what was meant.
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      description: Ready, Reconciling, Stalled or Degraded.
                      type: string
                    status:
                      description: True or False.
                      type: string
                    reason:
                      description: The cause, in one word.
                      type: string
                    message:
                      description: The cause, in a sentence.
                      type: string
                    observedGeneration:
                      description: The generation that this condition describes.
                      type: integer
                    lastTransitionTime:
                      description: When `status` last changed.
                      type: string
                      format: date-time
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                description: Ready, Reconciling, Stalled and Degraded.
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
              jobs:
                type: string
                description: Ready jobs of all jobs, such as `3/4`.
              replicas:
                type: integer
                description: The number of processor pods that exist.
              selector:
                type: string
                description: The label selector of the processor pods.
              sources:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      description: The source's name.
                      type: string
                    slot:
                      description: "For PostgreSQL: its replication slot."
                      type: string
                    retainedWal:
                      description: How much log the server keeps for the slot, in whole mebibytes, such as `12Mi`.
                      type: string
                  required:
                  - name
                description: The databases that the processors read by themselves.
              parkedStreams:
                type: array
                items:
                  type: object
                  properties:
                    stream:
                      description: The stream's name.
                      type: string
                    backlog:
                      description: The number of entries in it, where that is known.
                      type: integer
                      minimum: 0
                    message:
                      description: Why it is left alone.
                      type: string
                  required:
                  - stream
                  - message
                description: The first few streams that are left alone.
            description: What the operator has observed.
            default:
              observedGeneration: -1
        x-kubernetes-validations:
        - rule: size(self.metadata.name) <= 42 && !self.metadata.name.contains('.')
          message: the name goes into the names of pods, so it may have at most 42 characters and no dot
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rdijobs.rdi-operator.dev
spec:
  group: rdi-operator.dev
  names:
    kind: RdiJob
    singular: rdijob
    plural: rdijobs
    shortNames:
    - rdij
    categories:
    - rdi
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Pipeline
      type: string
      jsonPath: .spec.pipeline
    - name: Table
      type: string
      jsonPath: .status.table
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Phase
      type: string
      jsonPath: .status.displayPhase
    - name: Written
      type: integer
      jsonPath: .status.written
    - name: Rejected
      type: integer
      jsonPath: .status.rejected
    - name: Lag
      type: string
      jsonPath: .status.lag
    - name: Verified
      type: date
      jsonPath: .status.verify.lastPass
    - name: Drift
      type: integer
      jsonPath: .status.verify.driftFound
    - name: Mended
      type: integer
      jsonPath: .status.verify.driftMended
    - name: Degraded
      type: string
      jsonPath: .status.conditions[?(@.type=="Degraded")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    schema:
      openAPIV3Schema:
        description: What is done with the changes of a table.
        type: object
        x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        properties:
          spec:
            type: object
            properties:
              pipeline:
                type: string
                description: The RdiPipeline, in the same namespace, that runs this job.
              name:
                type: string
                description: A title for people to read.
              source:
                type: object
                properties:
                  server_name:
                    description: "The logical server: a name, `regex:PATTERN`, or a list of those."
                    x-kubernetes-preserve-unknown-fields: true
                  db:
                    description: "The database: a name, `regex:PATTERN`, or a list of those."
                    x-kubernetes-preserve-unknown-fields: true
                  schema:
                    description: "The schema: a name, `regex:PATTERN`, or a list of those."
                    x-kubernetes-preserve-unknown-fields: true
                  table:
                    description: "The table or collection: a name, `regex:PATTERN`, or a list of those. `*` takes the tables that no other job selects."
                    x-kubernetes-preserve-unknown-fields: true
                  exclude:
                    description: "Tables that this job never takes: a name, `regex:PATTERN`, or a list of those."
                    x-kubernetes-preserve-unknown-fields: true
                  row_format:
                    type: string
                    enum:
                    - partial
                    - full
                    description: "`partial` (default): the record is the row. `full`: it is {key, before, after, opcode, db, schema, table}."
                  case_insensitive:
                    type: boolean
                    description: Whether the selectors ignore case. Default true.
                  include:
                    type: array
                    items:
                      type: object
                      properties:
                        table:
                          type: string
                          description: "`table` or `schema.table`, in the same source."
                        field:
                          type: string
                          description: "The field that gets the result. Default: the table's name."
                        join:
                          type: object
                          additionalProperties:
                            type: string
                          description: "From each column of this table to the including row's column that it equals. Default: the one foreign key between the two tables."
                        columns:
                          type: array
                          items:
                            type: string
                          description: "The only columns to take. Default: all that the source captures."
                        where:
                          type: string
                          description: An SQL condition on this table's columns.
                        order_by:
                          description: SQL expressions to sort by, such as `created desc`. The primary key breaks ties.
                          x-kubernetes-preserve-unknown-fields: true
                        limit:
                          type: integer
                          minimum: 1
                          description: The most rows to take for each including row.
                          maximum: 4294967295
                        aggregate:
                          type: object
                          additionalProperties:
                            type: string
                          description: "In place of rows: from each name to `count`, `sum`, `min`, `max` or `avg` of an SQL expression."
                        include:
                          type: array
                          items:
                            type: object
                            properties:
                              table:
                                type: string
                                description: "`table` or `schema.table`, in the same source."
                              field:
                                type: string
                                description: "The field that gets the result. Default: the table's name."
                              join:
                                type: object
                                additionalProperties:
                                  type: string
                                description: "From each column of this table to the including row's column that it equals. Default: the one foreign key between the two tables."
                              columns:
                                type: array
                                items:
                                  type: string
                                description: "The only columns to take. Default: all that the source captures."
                              where:
                                type: string
                                description: An SQL condition on this table's columns.
                              order_by:
                                description: SQL expressions to sort by, such as `created desc`. The primary key breaks ties.
                                x-kubernetes-preserve-unknown-fields: true
                              limit:
                                type: integer
                                minimum: 1
                                description: The most rows to take for each including row.
                                maximum: 4294967295
                              aggregate:
                                type: object
                                additionalProperties:
                                  type: string
                                description: "In place of rows: from each name to `count`, `sum`, `min`, `max` or `avg` of an SQL expression."
                              include:
                                type: array
                                items:
                                  type: object
                                  properties:
                                    table:
                                      type: string
                                      description: "`table` or `schema.table`, in the same source."
                                    field:
                                      type: string
                                      description: "The field that gets the result. Default: the table's name."
                                    join:
                                      type: object
                                      additionalProperties:
                                        type: string
                                      description: "From each column of this table to the including row's column that it equals. Default: the one foreign key between the two tables."
                                    columns:
                                      type: array
                                      items:
                                        type: string
                                      description: "The only columns to take. Default: all that the source captures."
                                    where:
                                      type: string
                                      description: An SQL condition on this table's columns.
                                    order_by:
                                      description: SQL expressions to sort by, such as `created desc`. The primary key breaks ties.
                                      x-kubernetes-preserve-unknown-fields: true
                                    limit:
                                      type: integer
                                      minimum: 1
                                      description: The most rows to take for each including row.
                                      maximum: 4294967295
                                    aggregate:
                                      type: object
                                      additionalProperties:
                                        type: string
                                      description: "In place of rows: from each name to `count`, `sum`, `min`, `max` or `avg` of an SQL expression."
                                    include:
                                      type: array
                                      items:
                                        type: object
                                        properties:
                                          table:
                                            type: string
                                            description: "`table` or `schema.table`, in the same source."
                                          field:
                                            type: string
                                            description: "The field that gets the result. Default: the table's name."
                                          join:
                                            type: object
                                            additionalProperties:
                                              type: string
                                            description: "From each column of this table to the including row's column that it equals. Default: the one foreign key between the two tables."
                                          columns:
                                            type: array
                                            items:
                                              type: string
                                            description: "The only columns to take. Default: all that the source captures."
                                          where:
                                            type: string
                                            description: An SQL condition on this table's columns.
                                          order_by:
                                            description: SQL expressions to sort by, such as `created desc`. The primary key breaks ties.
                                            x-kubernetes-preserve-unknown-fields: true
                                          limit:
                                            type: integer
                                            minimum: 1
                                            description: The most rows to take for each including row.
                                            maximum: 4294967295
                                          aggregate:
                                            type: object
                                            additionalProperties:
                                              type: string
                                            description: "In place of rows: from each name to `count`, `sum`, `min`, `max` or `avg` of an SQL expression."
                                          include:
                                            type: array
                                            items:
                                              type: object
                                              properties:
                                                table:
                                                  type: string
                                                  description: "`table` or `schema.table`, in the same source."
                                                field:
                                                  type: string
                                                  description: "The field that gets the result. Default: the table's name."
                                                join:
                                                  type: object
                                                  additionalProperties:
                                                    type: string
                                                  description: "From each column of this table to the including row's column that it equals. Default: the one foreign key between the two tables."
                                                columns:
                                                  type: array
                                                  items:
                                                    type: string
                                                  description: "The only columns to take. Default: all that the source captures."
                                                where:
                                                  type: string
                                                  description: An SQL condition on this table's columns.
                                                order_by:
                                                  description: SQL expressions to sort by, such as `created desc`. The primary key breaks ties.
                                                  x-kubernetes-preserve-unknown-fields: true
                                                limit:
                                                  type: integer
                                                  minimum: 1
                                                  description: The most rows to take for each including row.
                                                  maximum: 4294967295
                                                aggregate:
                                                  type: object
                                                  additionalProperties:
                                                    type: string
                                                  description: "In place of rows: from each name to `count`, `sum`, `min`, `max` or `avg` of an SQL expression."
                                                include:
                                                  type: array
                                                  items:
                                                    type: object
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  description: What each of these rows includes in turn, up to 5 levels in all.
                                              required:
                                              - table
                                              x-kubernetes-preserve-unknown-fields: true
                                            description: What each of these rows includes in turn, up to 5 levels in all.
                                        required:
                                        - table
                                        x-kubernetes-preserve-unknown-fields: true
                                      description: What each of these rows includes in turn, up to 5 levels in all.
                                  required:
                                  - table
                                  x-kubernetes-preserve-unknown-fields: true
                                description: What each of these rows includes in turn, up to 5 levels in all.
                            required:
                            - table
                            x-kubernetes-preserve-unknown-fields: true
                          description: What each of these rows includes in turn, up to 5 levels in all.
                      required:
                      - table
                      x-kubernetes-preserve-unknown-fields: true
                    description: "For a `cdc` source: rows of other tables that are added to each row, and kept up to date."
                description: The tables that this job takes. A selector that is left out matches anything.
                x-kubernetes-preserve-unknown-fields: true
              transform:
                type: array
                items:
                  type: object
                  properties:
                    uses:
                      description: The kind of step.
                      type: string
                      enum:
                      - add_field
                      - remove_field
                      - rename_field
                      - filter
                      - map
                      - redis.lookup
                    with:
                      description: The step's arguments.
                      type: object
                      properties:
                        field:
                          description: The field to set or remove, as a dotted path. `\.` is a literal dot.
                          type: string
                        from_field:
                          description: "For rename_field: the old path."
                          type: string
                        to_field:
                          description: "For rename_field: the new path."
                          type: string
                        expression:
                          description: The expression. For map it may be a mapping from names to expressions, whose order Kubernetes does not keep.
                          x-kubernetes-preserve-unknown-fields: true
                        language:
                          description: The language of the expression.
                          type: string
                          enum:
                          - jmespath
                          - sql
                        cache:
                          description: Tunes RDI's own runtime. Accepted, with no effect.
                          type: object
                          properties:
                            enabled:
                              description: Default false.
                              type: boolean
                            max_size:
                              description: The most entries to keep. Default 1000.
                              type: integer
                              minimum: 1
                              maximum: 4294967295
                            ttl_seconds:
                              description: How long an entry is kept. Default 60.
                              type: integer
                              minimum: 1
                              maximum: 4294967295
                          x-kubernetes-preserve-unknown-fields: true
                        fields:
                          description: "For add_field, remove_field and rename_field: several fields, handled in order."
                          type: array
                          items:
                            type: object
                            properties:
                              field:
                                description: The field to set or remove, as a dotted path. `\.` is a literal dot.
                                type: string
                              from_field:
                                description: "For rename_field: the old path."
                                type: string
                              to_field:
                                description: "For rename_field: the new path."
                                type: string
                              expression:
                                description: The expression. For map it may be a mapping from names to expressions, whose order Kubernetes does not keep.
                                x-kubernetes-preserve-unknown-fields: true
                              language:
                                description: The language of the expression.
                                type: string
                                enum:
                                - jmespath
                                - sql
                              cache:
                                description: Tunes RDI's own runtime. Accepted, with no effect.
                                type: object
                                properties:
                                  enabled:
                                    description: Default false.
                                    type: boolean
                                  max_size:
                                    description: The most entries to keep. Default 1000.
                                    type: integer
                                    minimum: 1
                                    maximum: 4294967295
                                  ttl_seconds:
                                    description: How long an entry is kept. Default 60.
                                    type: integer
                                    minimum: 1
                                    maximum: 4294967295
                                x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-preserve-unknown-fields: true
                        remove_unmatched:
                          description: "For filter: whether a row that stops passing is removed. By default it is, unless the filter reads `opcode` or `before`. With `true`, streams get an entry for that too."
                          type: boolean
                        connection:
                          description: "For redis.lookup: the target to ask. Default `target`."
                          type: string
                        cmd:
                          description: "For redis.lookup: a read-only Redis command."
                          type: string
                        args:
                          description: "For redis.lookup: expressions that give the command's arguments. A list is spread."
                          type: array
                          items:
                            type: string
                        when:
                          description: "For redis.lookup: skips the lookup unless this holds."
                          type: object
                          properties:
                            expression:
                              description: The expression.
                              type: string
                            language:
                              description: The language of the expression.
                              type: string
                              enum:
                              - jmespath
                              - sql
                            cache:
                              description: Tunes RDI's own runtime. Accepted, with no effect.
                              type: object
                              properties:
                                enabled:
                                  description: Default false.
                                  type: boolean
                                max_size:
                                  description: The most entries to keep. Default 1000.
                                  type: integer
                                  minimum: 1
                                  maximum: 4294967295
                                ttl_seconds:
                                  description: How long an entry is kept. Default 60.
                                  type: integer
                                  minimum: 1
                                  maximum: 4294967295
                              x-kubernetes-preserve-unknown-fields: true
                          required:
                          - expression
                          - language
                          x-kubernetes-preserve-unknown-fields: true
                        lookup_cache:
                          description: "For redis.lookup: keeps replies for a while."
                          type: object
                          properties:
                            enabled:
                              description: Default false.
                              type: boolean
                            max_size:
                              description: The most entries to keep. Default 1000.
                              type: integer
                              minimum: 1
                              maximum: 4294967295
                            ttl_seconds:
                              description: How long an entry is kept. Default 60.
                              type: integer
                              minimum: 1
                              maximum: 4294967295
                          x-kubernetes-preserve-unknown-fields: true
                        batch:
                          description: Tunes RDI's own runtime. Accepted, with no effect.
                          type: object
                          properties:
                            size:
                              description: RDI's number of lookups in a batch.
                              type: integer
                              minimum: 0
                              maximum: 4294967295
                            timeout_ms:
                              description: RDI's wait for a batch to fill.
                              type: integer
                              minimum: 0
                              maximum: 4294967295
                          x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - uses
                  - with
                  x-kubernetes-preserve-unknown-fields: true
                description: Steps that change each record, in order.
              output:
                type: array
                items:
                  type: object
                  properties:
                    uses:
                      description: Always `redis.write`.
                      type: string
                      enum:
                      - redis.write
                    with:
                      description: What is written, and where.
                      type: object
                      properties:
                        connection:
                          description: A name under the pipeline's `targets`. Default `target`.
                          type: string
                        data_type:
                          description: The Redis type. Default `processors.target_data_type`, else `hash`.
                          type: string
                          enum:
                          - hash
                          - json
                          - string
                          - set
                          - sorted_set
                          - stream
                        key:
                          description: The key's name. Default `table:column:value`, from the primary key.
                          type: object
                          properties:
                            expression:
                              description: The expression.
                              type: string
                            language:
                              description: The language of the expression.
                              type: string
                              enum:
                              - jmespath
                              - sql
                            cache:
                              description: Tunes RDI's own runtime. Accepted, with no effect.
                              type: object
                              properties:
                                enabled:
                                  description: Default false.
                                  type: boolean
                                max_size:
                                  description: The most entries to keep. Default 1000.
                                  type: integer
                                  minimum: 1
                                  maximum: 4294967295
                                ttl_seconds:
                                  description: How long an entry is kept. Default 60.
                                  type: integer
                                  minimum: 1
                                  maximum: 4294967295
                              x-kubernetes-preserve-unknown-fields: true
                          required:
                          - expression
                          - language
                          x-kubernetes-preserve-unknown-fields: true
                        mapping:
                          description: "The only columns to write, each `column` or `column: alias`."
                          type: array
                          items:
                            x-kubernetes-preserve-unknown-fields: true
                        expire:
                          description: Seconds until the key expires, or {expression, language} that gives them. 0 sets no expiry.
                          x-kubernetes-preserve-unknown-fields: true
                        on_update:
                          description: For hashes (default `merge`) and JSON (default `processors.json_update_strategy`, else `replace`).
                          type: string
                          enum:
                          - replace
                          - merge
                        on_delete:
                          description: "For hashes and JSON: `delete_key` (default), or `remove_fields` to remove only what this output writes."
                          type: string
                          enum:
                          - delete_key
                          - remove_fields
                        maxlen:
                          description: "For streams: the most entries to keep."
                          type: integer
                          minimum: 1
                          maximum: 4294967295
                        args:
                          description: The columns that a string, set or sorted set is made of.
                          type: object
                          properties:
                            value:
                              description: "For a string: the column to store."
                              type: string
                            member:
                              description: "For a set or sorted set: the column to add."
                              type: string
                            score:
                              description: "For a sorted set: the column that gives the score."
                              type: string
                          x-kubernetes-preserve-unknown-fields: true
                        nest:
                          description: Puts the row inside the JSON document of its parent row.
                          type: object
                          properties:
                            parent:
                              description: The parent's table.
                              type: object
                              properties:
                                table:
                                  description: The table's name, spelled exactly as the source spells it.
                                  type: string
                                server_name:
                                  description: Tunes RDI's own runtime. Accepted, with no effect.
                                  type: string
                                db:
                                  description: Tunes RDI's own runtime. Accepted, with no effect.
                                  type: string
                                schema:
                                  description: Tunes RDI's own runtime. Accepted, with no effect.
                                  type: string
                              required:
                              - table
                              x-kubernetes-preserve-unknown-fields: true
                            parent_key:
                              description: The parent's primary key column.
                              type: string
                            child_key:
                              description: The child's column that refers to the parent. Default `parent_key`.
                              type: string
                            nesting_key:
                              description: The child's column whose value names it inside the parent.
                              type: string
                            path:
                              description: The object in the parent that holds the children, such as `$.items`.
                              type: string
                            structure:
                              description: Always `map`.
                              type: string
                              enum:
                              - map
                          required:
                          - parent
                          - parent_key
                          - nesting_key
                          - path
                          x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - rule: "!has(self.data_type) || self.data_type != 'string' || has(self.args) && has(self.args.value)"
                        message: data_type string needs args.value
                      - rule: "!has(self.data_type) || self.data_type != 'set' || has(self.args) && has(self.args.member)"
                        message: data_type set needs args.member
                      - rule: "!has(self.data_type) || self.data_type != 'sorted_set' || has(self.args) && has(self.args.member)"
                        message: data_type sorted_set needs args.member
                      - rule: "!has(self.data_type) || self.data_type != 'sorted_set' || has(self.args) && has(self.args.score)"
                        message: data_type sorted_set needs args.score
                      - rule: "!has(self.nest) || !has(self.key) && !has(self.args)"
                        message: nest cannot be used with key or args
                      - rule: "!has(self.nest) || !has(self.data_type) || self.data_type == 'json'"
                        message: nest needs data_type json
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - uses
                  x-kubernetes-preserve-unknown-fields: true
                description: Where each record is written. By default, one key for each row in the target named `target`.
                maxItems: 256
              backfill:
                type: string
                enum:
                - auto
                - manual
                description: "For a `cdc` source: `auto` (default) reads a table when its job is added or changed, `manual` only on request."
              reclaimPolicy:
                type: string
                enum:
                - Delete
                - Retain
                description: Whether deleting this job removes the keys that it wrote (`Delete`) or not (`Retain`, the default).
            required:
            - pipeline
            - source
            description: What is done with the changes of a table.
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
                description: The generation that this status describes.
              acceptedGeneration:
                type: integer
                description: The last generation that was valid, which is the one that processors are given.
              phase:
                type: string
                enum:
                - Pending
                - Backfilling
                - Streaming
                - Parked
                - Suspended
                - Invalid
                description: One word for the state.
              displayPhase:
                type: string
                description: The phase, with the progress of a backfill, as `kubectl get` shows it.
              message:
                type: string
                description: The state in a sentence.
              lag:
                type: string
                description: The age of the oldest change that is waiting, such as `12s`.
              warnings:
                type: array
                items:
                  type: string
                description: What is legal, and probably not what was meant.
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      description: Ready, Reconciling, Stalled or Degraded.
                      type: string
                    status:
                      description: True or False.
                      type: string
                    reason:
                      description: The cause, in one word.
                      type: string
                    message:
                      description: The cause, in a sentence.
                      type: string
                    observedGeneration:
                      description: The generation that this condition describes.
                      type: integer
                    lastTransitionTime:
                      description: When `status` last changed.
                      type: string
                      format: date-time
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                description: Ready, Reconciling, Stalled and Degraded.
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
              table:
                type: string
                description: The tables that the job selects.
              written:
                type: integer
                minimum: 0
                description: Changes that were written to Redis.
              filtered:
                type: integer
                minimum: 0
                description: Changes that a filter dropped.
              rejected:
                type: integer
                minimum: 0
                description: Changes that could not be written.
              queuedRows:
                type: integer
                minimum: 0
                description: Rows that wait to be read and written again. It is left out while there are none.
              verify:
                type: object
                properties:
                  lastPass:
                    type: string
                    description: When it ended.
                    format: date-time
                  rows:
                    type: integer
                    minimum: 0
                    description: The rows that it compared.
                  driftFound:
                    type: integer
                    minimum: 0
                    description: The keys and members that differed from the database.
                  driftMended:
                    type: integer
                    minimum: 0
                    description: Those of them that it has mended.
                description: The last whole pass of the background check.
              reshapedGeneration:
                type: integer
                description: The last generation that changed what is written. Rows written before it keep their old shape.
            description: What the operator has observed.
            default:
              observedGeneration: -1
    selectableFields:
    - jsonPath: .spec.pipeline
