# A prefix for any command that boots lab hosts. Under cgroup v2, systemd gives a login session too few
# controllers for a kubelet, so the command gets a cgroup of its own with all of them.
IN_LAB_SCOPE := $(shell test -e /sys/fs/cgroup/cgroup.controllers -a -d /run/systemd/system && \
	echo systemd-run --quiet --scope -p Delegate=yes)

.PHONY: lab test-lab

lab:
	go build -o bin/lab ./test/lab/cmd/lab

test-lab:
	$(IN_LAB_SCOPE) go test -count=1 -tags e2e ./test/lab
