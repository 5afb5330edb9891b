base_url: http://api.test
sync_store: sync.db
defaults: {detect_deletes: {every: 0}}
streams:
  - {path: /orders, primary_keys: [id], replication_key: at, for_each: {shop: [eu]}}
  - {name: lines, parent: orders, explode: lines}
  - {path: "/orders/{{ parent.id }}/notes", parent: orders, primary_keys: [id], changed_only: true}
