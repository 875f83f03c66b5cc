CREATE TABLE {schema}.sink (identity text PRIMARY KEY);
INSERT INTO {schema}.sink VALUES (gen_random_uuid());

-- A keyed view's rows are in the table rows_ID. An SQL projection's are in the schema `home`.
CREATE TABLE {schema}.generations (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    token bigint NOT NULL,
    position bigint NOT NULL DEFAULT 0,
    mark bigint NOT NULL DEFAULT 0,
    live boolean NOT NULL DEFAULT false,
    projection text NOT NULL,
    edition text NOT NULL,
    home text,
    UNIQUE (projection, edition)
);
