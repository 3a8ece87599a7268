source:
  schema: public
  table: [invoices, Orders]
