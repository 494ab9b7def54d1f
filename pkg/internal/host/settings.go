package host

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/user"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/homedir"
)

var (
	// Names may end up in a ProxyCommand, so they must not contain shell metacharacters.
	shellSafeName = regexp.MustCompile("^[^-\\s'\"`$;&<>|(){},*?[:cntrl:]][^\\s'\"`$;&<>|(){},*?[:cntrl:]]*$")
	token         = regexp.MustCompile(`%.?`)
	variable      = regexp.MustCompile(`\$\{\w+\}`)
)

// settings are one host's values from a Login and the SSH configuration. The first value given wins.
type settings struct {
	alias, hostName, user string
	port                  int

	// key is Login.Key. Unlike the key files in identities (ssh's IdentityFile), it must exist.
	key                         string
	identities, certificates    []string
	identitiesOnly, agentSocket string
	defaultKeys                 bool // no key is configured

	knownHosts, globalKnownHosts                 []string
	hostKeyAlias, strictHostKeys, hashKnownHosts string

	// At most one of these is set.
	proxyJump, proxyCommand string

	// These options are unsupported. They are tracked only so that an earlier "no" overrides a later "yes".
	canonicalize, proxyUseFdpass, revokedKeys string
}

// set applies a directive, and reports whether yurtadm uses its keyword.
func (s *settings) set(d directive) (used bool, err error) {
	value := d.args[0]
	setOnce := func(field *string, value string) { *field = cmp.Or(*field, value) }
	rejectIfEnabled := func(field *string) {
		if setOnce(field, strings.ToLower(value)); !slices.Contains([]string{"no", "false", "none"}, *field) {
			err = fmt.Errorf("yurtadm does not support %s, which applies to %s", d.keyword, s.alias)
		}
	}
	switch d.keyword {
	case "hostname":
		setOnce(&s.hostName, strings.NewReplacer("%%", "%", "%h", s.alias).Replace(value))
	case "user":
		setOnce(&s.user, value)
	case "port":
		port, err := strconv.ParseUint(value, 10, 16)
		if err != nil || port == 0 {
			return true, fmt.Errorf("%q is not a valid port", value)
		}
		s.port = cmp.Or(s.port, int(port))
	case "identityfile":
		s.identities = appendUnique(s.identities, value)
	case "certificatefile":
		s.certificates = appendUnique(s.certificates, value)
	case "identitiesonly":
		setOnce(&s.identitiesOnly, value)
	case "identityagent":
		setOnce(&s.agentSocket, value)
	case "userknownhostsfile":
		if s.knownHosts == nil {
			s.knownHosts = d.args
		}
	case "globalknownhostsfile":
		if s.globalKnownHosts == nil {
			s.globalKnownHosts = d.args
		}
	case "hostkeyalias":
		setOnce(&s.hostKeyAlias, strings.ToLower(value))
	case "stricthostkeychecking":
		setOnce(&s.strictHostKeys, strings.ToLower(value))
	case "hashknownhosts":
		setOnce(&s.hashKnownHosts, value)
	case "proxyjump":
		if s.proxyCommand == "" {
			setOnce(&s.proxyJump, value)
		}
	case "proxycommand":
		if s.proxyJump == "" {
			setOnce(&s.proxyCommand, d.raw)
		}
	case "canonicalizehostname":
		rejectIfEnabled(&s.canonicalize)
	case "proxyusefdpass":
		rejectIfEnabled(&s.proxyUseFdpass)
	case "revokedhostkeys":
		rejectIfEnabled(&s.revokedKeys)
	default:
		return false, nil
	}
	return true, err
}

func (s *settings) host() string      { return strings.ToLower(cmp.Or(s.hostName, s.alias)) }
func (s *settings) loginUser() string { return cmp.Or(s.user, "root") }
func (s *settings) loginPort() int    { return cmp.Or(s.port, 22) }
func (s *settings) endpoint() string  { return net.JoinHostPort(s.host(), strconv.Itoa(s.loginPort())) }

// expand replaces ssh's % tokens.
func (s *settings) expand(text string) (string, error) {
	var err error
	text = token.ReplaceAllStringFunc(text, func(token string) string {
		var value string
		switch token {
		case "%%":
			return "%"
		case "%d":
			return expandHome("~")
		case "%i":
			return localUser().Uid
		case "%u":
			return localUser().Username
		case "%p":
			return strconv.Itoa(s.loginPort())
		case "%l":
			value, _ = os.Hostname()
		case "%L":
			value, _ = os.Hostname()
			value, _, _ = strings.Cut(value, ".")
		case "%h":
			value = s.host()
		case "%k":
			value = cmp.Or(s.hostKeyAlias, s.alias)
		case "%n":
			value = s.alias
		case "%r":
			value = s.loginUser()
		default:
			err = fmt.Errorf("yurtadm does not support the token %s in %q", token, text)
			return token
		}
		if !shellSafeName.MatchString(value) {
			err = fmt.Errorf("%q is not a valid value for %s", value, token)
		}
		return value
	})
	return text, err
}

// expandPaths also replaces ~ and ${NAME}, and drops the word "none".
func (s *settings) expandPaths(paths ...string) ([]string, error) {
	var expanded []string
	for _, path := range paths {
		if path == "none" {
			continue
		}
		path, err := s.expand(path)
		if err != nil {
			return nil, err
		}
		expanded = append(expanded, expandHome(variable.ReplaceAllStringFunc(path, os.ExpandEnv)))
	}
	return expanded, nil
}

// parseJump reads one hop of a ProxyJump: [user@]host[:port], with or without ssh:// before it.
func parseJump(hop string) (settings, error) {
	var s settings
	address := strings.TrimPrefix(strings.TrimSpace(hop), "ssh://")
	if at := strings.LastIndex(address, "@"); at >= 0 {
		s.user, address = address[:at], address[at+1:]
	}
	parsed, err := url.Parse("ssh://" + address)
	if err == nil && parsed.Port() != "" {
		s.port, err = strconv.Atoi(parsed.Port())
	}
	bareIPv6 := strings.Count(address, ":") > 1 && address[0] != '['
	if err != nil || parsed.Hostname() == "" || parsed.Path != "" || bareIPv6 {
		return s, fmt.Errorf("%q is not a valid jump host: use user@host:port, with an IPv6 address in brackets", hop)
	}
	s.alias = parsed.Hostname()
	return s, nil
}

// expandHome leaves a path as it is if there is no home directory, so that the default files count as missing.
func expandHome(path string) string {
	path, _ = homedir.Expand(path)
	return path
}

func localUser() user.User {
	if current, err := user.Current(); err == nil {
		return *current
	}
	return user.User{}
}

func isYes(value string) bool {
	return strings.EqualFold(value, "yes") || strings.EqualFold(value, "true")
}

func appendUnique(list []string, value string) []string {
	if slices.Contains(list, value) {
		return list
	}
	return append(list, value)
}
