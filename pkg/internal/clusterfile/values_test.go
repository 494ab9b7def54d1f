package clusterfile

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func withValues(text string) string {
	return minimal + "  pools:\n  - name: north\n    values: " + text + "\n"
}

func TestPoolValuesKeepWhatWasTyped(t *testing.T) {
	c := parse(t, withValues(`{unused: {}, till: {store: 0123, version: 1.10, replicas: 2, cpu: 0.5, big: 12345678901234567890, day: 2026-01-02,
      debug: False, country: "NO", port: "80", gone: null, <<: {shared: [a, {b: "x\ny <z>"}, []]}}}`))
	require.JSONEq(t, `{"store": "0123", "version": "1.10", "replicas": 2, "cpu": 0.5, "big": "12345678901234567890", "day": "2026-01-02",
		"debug": false, "country": "NO", "port": "80", "gone": null, "shared": ["a", {"b": "x\ny <z>"}, []]}`, string(c.Pools[0].Values["till"]))
	require.Len(t, c.Pools[0].Values, 1)
	requireRoundTrip(t, c)
}

func TestInvalidPoolValuesAreReportedWithoutTheValue(t *testing.T) {
	for text, want := range map[string]string{
		"[hunter2]":                         "must be a mapping from each application's name",
		"{till: hunter2}":                   "values.till must be an application's name, with a mapping",
		"{till.password: hunter2}":          "must be an application's name",
		"{till: {yurtadm: hunter2}}":        "is set by yurtadm",
		"{till: {debug: no}}":               "values.till.debug could be text or a boolean",
		"{till: {a: [!hunter2 x]}}":         "makes it a YAML tag",
		"{till: {a: hunter2, a: hunter2x}}": "twice",
	} {
		err := check(withValues(text))
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestPoolValuesThatLookSecretAreHidden(t *testing.T) {
	text, err := RedactedYAML(parse(t, withValues(`{till: {printer: laser, db: {password: hunter2, url: "pg://u:hunter2@db"}, env: [{name: API_TOKEN, value: hunter2}]}}`)))
	require.NoError(t, err)
	require.Contains(t, string(text), "laser")
	require.NotContains(t, string(text), "hunter2")
}

func TestValueChangesEditOneKey(t *testing.T) {
	var values PoolValues
	change := func(text string) error {
		parsed, err := ParseValueChange(text)
		if err != nil {
			return err
		}
		changed, err := values.With(parsed)
		if err == nil {
			values = changed
		}
		return err
	}
	for _, step := range [][2]string{
		{"till.store=12345678", `{"store":12345678}`},
		{`till.a.b=Hello, {world} = \n-`, `{"a":{"b":"Hello, {world} = \\n-"},"store":12345678}`},
		{"till.a.b-", `{"store":12345678}`},
		{"till.store=0123", `{"store":"0123"}`},
		{"till.store=", `{"store":""}`},
		{"till.hosts[0]=true", `{"hosts":[true],"store":""}`},
		{"till.hosts-", `{"store":""}`},
		{"till.missing.key-", `{"store":""}`},
	} {
		require.NoError(t, change(step[0]))
		require.Equal(t, step[1], string(values["till"]), step[0])
	}
	for _, text := range []string{"hunter2", "till=hunter2", "till..a=hunter2", "till.yurtadm.pool=hunter2", "till.store.id=hunter2", "till.hosts[0]-"} {
		err := change(text)
		require.Error(t, err, text)
		require.NotContains(t, err.Error(), "hunter2")
	}
	require.NoError(t, change("till.store-"))
	require.Nil(t, values)
}
