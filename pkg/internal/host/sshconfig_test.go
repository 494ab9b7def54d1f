//go:build linux

package host

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSSHConfigIsParsedLikeOpenSSH(t *testing.T) {
	if _, err := exec.LookPath("ssh"); err != nil {
		t.Skip("needs ssh")
	}
	home := isolateHome(t)
	writeFile(t, home+"/more/a", "Port 2201\nHost db?\n User dba\n")
	config := writeFile(t, home+"/config", strings.ReplaceAll(`# comment
Host	web* "db1" db !web9   # comment
	HostName=%h.Plant.example
	Include `+home+`/more/*
	IdentityFile "/keys/with space"
	identityfile = /keys/a#b
Match host *.plant.example user dba
	ProxyJump gate
Match originalhost web2,web9 !exec "test %n = web2"
	User nine
	ProxyCommand nc %h %p
Match final host web1.plant.example
	HostKeyAlias late
Host web2.plant.example
	User second-pass
Host *
	Port 2200
	IdentityFile /keys/all
Match final
	User root
`, "\n", "\r\n"))
	for _, alias := range []string{"web1", "web2", "web9", "db", "db1", "db12", "other"} {
		var want []string
		for line := range strings.Lines(run(t, "ssh", "-T", "-G", "-F", config, alias) + "\n") {
			switch keyword, _, _ := strings.Cut(line, " "); keyword {
			case "hostname", "user", "port", "identityfile", "proxyjump", "proxycommand", "hostkeyalias":
				want = append(want, strings.TrimSpace(line))
			}
		}
		files, err := readConfig(config)
		require.NoError(t, err)
		s := settings{alias: alias}
		require.NoError(t, s.configure(t.Context(), files))
		got := []string{"hostname " + s.host(), "user " + s.loginUser(), fmt.Sprint("port ", s.port)}
		for _, path := range s.identities {
			got = append(got, "identityfile "+path)
		}
		for keyword, value := range map[string]string{"proxyjump": s.proxyJump, "proxycommand": s.proxyCommand, "hostkeyalias": s.hostKeyAlias} {
			if value != "" {
				got = append(got, keyword+" "+value)
			}
		}
		require.ElementsMatch(t, want, got, alias)
	}
}

func TestLoginOverridesSSHConfig(t *testing.T) {
	writeFile(t, isolateHome(t)+"/.ssh/config", "Host a\nHostName 127.0.0.9\nUser file\nPort 1\nProxyCommand false\nUserKnownHostsFile /file")
	h, err := newDialer(t).route(t.Context(), Login{Address: "a", User: "flag", Port: 2, KnownHosts: "/flag"})
	require.NoError(t, err)
	require.Equal(t, []string{"flag", "127.0.0.9:2", "false", "/flag"}, []string{h.loginUser(), h.endpoint(), h.proxyCommand, h.writableKnownHostsFile()})
}

func TestInvalidOrUnsupportedSSHConfigIsRejected(t *testing.T) {
	path := isolateHome(t) + "/config"
	for config, want := range map[string]string{
		"Match tagged x\nUser u":              `config:2: yurtadm cannot evaluate "Match tagged" for a`,
		"Match tagged x\nForwardAgent yes":    "",
		"Match host b tagged x\nUser u":       "",
		"Match host":                          "config:1: \"Match host\" has no value",
		"CanonicalizeHostname yes":            "config:1: yurtadm does not support canonicalizehostname",
		"Host b\nCanonicalizeHostname yes":    "",
		"\nPort ssh":                          `config:2: "ssh" is not a valid port`,
		"User":                                "config:1: \"User\" has no value",
		`User "u`:                             "config:1: unterminated quote",
		"Include " + path:                     "nested more than 16 deep",
		"ProxyJump gate":                      "form a loop",
		"Host a\nProxyJump fd00::1":           "is not a valid jump host",
		"Host a\nProxyJump u@[::1]:22":        "",
		"IdentityFile %C":                     "does not support the token %C",
		"HostName a;b\nProxyCommand nc %h %p": `"a;b" is not a valid value`,
	} {
		_, err := newDialer(t).Resolve(t.Context(), Login{Address: "a", ConfigFile: writeFile(t, path, config)})
		if want == "" {
			require.NoError(t, err, config)
		} else {
			require.ErrorContains(t, err, want, config)
		}
	}
}
