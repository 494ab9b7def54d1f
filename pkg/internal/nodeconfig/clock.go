package nodeconfig

import "time"

// MaxClockSkew is how much two hosts' clocks may differ. It is well below the five minutes by which certificates are
// backdated.
const MaxClockSkew = 2 * time.Minute

// ClockCondition is a condition that yurt-node sets on its Node while the host's clock differs from the control
// planes' by more than MaxClockSkew.
const ClockCondition = "ClockSkew"

// The reasons of ClockCondition.
const (
	// ClockFollowsNTP means that yurt-node leaves the clock to the host's NTP client.
	ClockFollowsNTP = "FollowsNTP"
	// ClockCannotBeSet means that the kernel refuses to set the clock, as in a container.
	ClockCannotBeSet = "CannotBeSet"
)
