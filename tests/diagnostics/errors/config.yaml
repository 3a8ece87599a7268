sources:
  shop:
    type: externl
targets:
  target:
    connection:
      host: cache
      port: 70000
      pasword: x
  reports:
    connection: {host: reports, cert: client.pem}
state:
  connection: {host: state}
