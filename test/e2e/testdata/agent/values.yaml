repository: example.com/agent
tag: "1"
setting: first
