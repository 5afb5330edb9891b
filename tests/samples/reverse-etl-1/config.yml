base_url: http://api.test
sync_store: sync.db
on_error: ignore
retries: {attempts: 1}
variables: {source: warehouse}
streams:
  - name: customers
    when: "{{ record._sdc_deleted_at }}"
    method: DELETE
    path: /contacts/{{ stored.id }}
    delete_missing: true
  - name: customers
    when: "{{ stored.id }}"
    method: PATCH
    path: /contacts/{{ stored.id }}
  - name: customers
    path: /contacts
    store: {id: $.id}
  - name: orders
    path: /deals
    idempotency_header: Idempotency-Key
    body:
      contact: "{{ lookup('customers', record.customer_id).id }}"
      amount: "{{ record.amount }}"
      source: "{{ vars.source }}"
      nonce: "{{ uuid() }}"
  - name: lines
    path: /invoices
    batch: {group_by: [order_id]}
  - name: tags
    method: PUT
    path: /deals/{{ record.order_id }}/tags
    batch: {}
