colour: red
banner: true
# The test ends a hook's pod in this phase.
hookResult: Succeeded
extraLabels: {tier: front, team: sales}
db: {enabled: true}
