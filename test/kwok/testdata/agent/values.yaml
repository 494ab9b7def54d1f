maxUnavailable: 100%
otherPool: b
duplicates: false
