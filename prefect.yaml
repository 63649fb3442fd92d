# Edit the parameters and schedules, then either `diwift serve` on one machine or `prefect deploy --all` to a work pool.
# docs/schedules.md has both in full. Relative paths start at this file's folder.
name: diwift

definitions:
  pool: &pool
    name: diwift
  table: &table
    table: data/customers.parquet
    target: label
    id_column: id
    home: runs/production

deployments:
  - name: nightly
    description: Retrain from the current model, and promote the result if it passes the gates.
    entrypoint: flows/retrain.py:retrain
    work_pool: *pool
    paused: false
    schedules:
      - cron: "0 2 * * 1-6"
        timezone: UTC
    parameters:
      <<: *table

  - name: full
    description: The same, with tuning and bootstraps.
    entrypoint: flows/retrain.py:retrain
    work_pool: *pool
    paused: false
    schedules:
      - cron: "0 2 * * 0"
        timezone: UTC
    parameters:
      <<: *table
      trials: 20
      bootstraps: 10

  - name: hourly
    description: Score new rows with the current model, and report drift.
    entrypoint: flows/score.py:score
    work_pool: *pool
    paused: false
    schedules:
      - cron: "30 * * * *"
        timezone: UTC
    parameters:
      table: data/applications.parquet
      home: runs/production
      keep: [id]
