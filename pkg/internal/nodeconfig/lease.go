package nodeconfig

import "time"

const (
	// LockLease is the Lease in kube-system that is part of the cluster lock.
	LockLease = "yurtadm-lock"
	// LockLeaseDuration is how long that Lease must be seen unchanged to have expired.
	LockLeaseDuration = 20 * time.Second
)
