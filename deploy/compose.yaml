# One Apache Kafka broker and two instances, on this machine's loopback address:
#   TOPRECS_TOKEN=... docker compose -f deploy/compose.yaml up --build
name: toprecs

x-instance: &instance
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    TOPRECS_KAFKA_SERVERS: kafka:19092
    TOPRECS_SCALE: ${TOPRECS_SCALE:-0,5}
    TOPRECS_TOKEN: ${TOPRECS_TOKEN:?choose a secret for the HTTP API}
  depends_on: [kafka] # An instance waits for the broker by itself.
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 45s

services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # Or a producer that starts first would create `ratings` with a week's retention.
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      # Stores sync every write. After a power cut, a broker that did not would be behind them.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1

  first:
    <<: *instance
    ports: ["127.0.0.1:8001:8000"]
    volumes: ["first:/data"]

  second:
    <<: *instance
    ports: ["127.0.0.1:8002:8000"]
    volumes: ["second:/data"]

volumes:
  kafka:
  first:
  second:
