# A pool overrides these, as in: yurtadm pool set hangzhou till.replicas=2
replicas: 1
