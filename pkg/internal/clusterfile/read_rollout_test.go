package clusterfile

import (
	"testing"

	"github.com/stretchr/testify/require"
)

const rolloutHead = `apiVersion: yurtadm.io/v1alpha1
kind: Cluster
spec:
  hosts: [{ips: [10.0.0.1], roles: [master]}]
`

func TestRolloutIsReadInEverySpellingAndWrittenBack(t *testing.T) {
	c, warnings, err := Parse("Clusterfile", []byte(rolloutHead+`  rollout:
    waves: [1, 10%, {upTo: 100%}]
    soak: 90m
    maxUnavailable: "2"
    window: {start: 0  2 * * mon-fri, duration: 3h, timeZone: Asia/Shanghai}
    onFailure: rollback
    poolWaves: 1, 50%
    poolSoak: 0
    maxFailedPools: 0
    rollbackOnFailure: no
  pools:
  - {name: lab, rollout: {soak: 0s}}
`), "/")
	require.NoError(t, err)
	require.Empty(t, warnings)
	require.Equal(t, `[{waves 1,10%,100%} {soak 1h30m} {maxUnavailable 2} {window "0 2 * * mon-fri" (Asia/Shanghai) for 3h} {onFailure Rollback}]`, c.Rollout.String())
	require.Equal(t, "poolWaves 1,50%; poolSoak 0s; maxFailedPools 0; rollbackOnFailure false", c.PoolWaves.String())
	require.Zero(t, c.Pools[0].Rollout.Soak.Duration)

	text, err := Marshal(c)
	require.NoError(t, err)
	again, _, err := Parse("exported", text, "/")
	require.NoError(t, err)
	require.Equal(t, c.Rollout, again.Rollout)
	require.Equal(t, c.PoolWaves, again.PoolWaves)
	require.Equal(t, c.Pools[0].Rollout, again.Pools[0].Rollout)
}

func TestInvalidRolloutIsRejectedWithItsLine(t *testing.T) {
	for field, want := range map[string]string{
		"waves: [10%, 5%]":        "not larger than an earlier wave",
		"waves: []":               "rollout.waves is empty",
		"waves: [{upto: 1}]":      "upTo",
		"poolWaves: [0]":          "must be a number from 1",
		"soak: 5":                 "write a duration with the unit",
		"soak: -1m":               "use a duration from 0s",
		"poolSoak: 99999h":        "use a duration from 0s to 8760h",
		"maxUnavailable: 0":       "must be a number from 1",
		"maxUnavailable: 2000000": "must be a number from 1",
		"maxFailedPools: 101%":    "up to 100%",
		"onFailure: Rolback":      `did you mean "Rollback"`,
		"window: {duration: 3h}":  "needs a start and a duration",

		"window: {start: '02:00', duration: 3h}":                       "five fields of a cron schedule",
		"window: {start: 0 25 * * *, duration: 3h}":                    "rollout.window.start",
		"window: {start: 0 2 30 2 *, duration: 3h}":                    "matches no date",
		"window: {start: 0 2 * * *, duration: 1s}":                     "use a duration from 1m",
		"window: {start: 0 2 * * *, duration: 3h, timeZone: Shanghai}": "not an IANA time zone",
	} {
		_, _, err := Parse("Clusterfile", []byte(rolloutHead+"  rollout:\n    "+field+"\n"), "/")
		require.ErrorContains(t, err, "Clusterfile:6", field)
		require.ErrorContains(t, err, want, field)
	}
	_, _, err := Parse("Clusterfile", []byte(rolloutHead+"  pools: [{name: lab, rollout: {poolWaves: [1]}}]\n"), "/")
	require.ErrorContains(t, err, "poolWaves")
}
