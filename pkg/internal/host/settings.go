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
	// Names may end up in a ProxyCommand, so they hold nothing that a shell would read.
	plainName = regexp.MustCompile("^[^-\\s'\"`$;&<>|(){},*?[:cntrl:]][^\\s'\"`$;&<>|(){},*?[:cntrl:]]*$")
	token     = regexp.MustCompile(`%.?`)
	variable  = regexp.MustCompile(`\$\{\w+\}`)
)

// settings are what a Login and ssh's configuration say about one host. The first value given wins.
type settings struct {
	alias, hostName, user string
	port                  int

	// key is the Login's own, which unlike the identities must exist.
	key                      string
	identities, certificates []string
	identitiesOnly, agent    string
	defaultKeys              bool // nothing named a key

	knownHosts, globalKnownHosts              []string
	hostKeyAlias, strictHostKeys, hashedHosts string

	// At most one of these is set.
	proxyJump, proxyCommand string

	// These are read only so that a "no" can stand before a "yes", which we refuse.
	canonicalize, passDescriptor, revokedKeys string
}

// set takes a directive in, and reports whether it is one that bears on us.
func (s *settings) set(d directive) (used bool, err error) {
	value := d.args[0]
	first := func(field *string, value string) { *field = cmp.Or(*field, value) }
	refuse := func(field *string) {
		if first(field, strings.ToLower(value)); !slices.Contains([]string{"no", "false", "none"}, *field) {
			err = fmt.Errorf("yurtadm does not support %s, which applies to %s", d.keyword, s.alias)
		}
	}
	switch d.keyword {
	case "hostname":
		first(&s.hostName, strings.NewReplacer("%%", "%", "%h", s.alias).Replace(value))
	case "user":
		first(&s.user, value)
	case "port":
		port, err := strconv.ParseUint(value, 10, 16)
		if err != nil || port == 0 {
			return true, fmt.Errorf("%q is not a port", value)
		}
		s.port = cmp.Or(s.port, int(port))
	case "identityfile":
		s.identities = appendNew(s.identities, value)
	case "certificatefile":
		s.certificates = appendNew(s.certificates, value)
	case "identitiesonly":
		first(&s.identitiesOnly, value)
	case "identityagent":
		first(&s.agent, value)
	case "userknownhostsfile":
		if s.knownHosts == nil {
			s.knownHosts = d.args
		}
	case "globalknownhostsfile":
		if s.globalKnownHosts == nil {
			s.globalKnownHosts = d.args
		}
	case "hostkeyalias":
		first(&s.hostKeyAlias, strings.ToLower(value))
	case "stricthostkeychecking":
		first(&s.strictHostKeys, strings.ToLower(value))
	case "hashknownhosts":
		first(&s.hashedHosts, value)
	case "proxyjump":
		if s.proxyCommand == "" {
			first(&s.proxyJump, value)
		}
	case "proxycommand":
		if s.proxyJump == "" {
			first(&s.proxyCommand, d.raw)
		}
	case "canonicalizehostname":
		refuse(&s.canonicalize)
	case "proxyusefdpass":
		refuse(&s.passDescriptor)
	case "revokedhostkeys":
		refuse(&s.revokedKeys)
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
			err = fmt.Errorf("yurtadm does not know the token %s in %q", token, text)
			return token
		}
		if !plainName.MatchString(value) {
			err = fmt.Errorf("%q is not a name that can stand for %s", value, token)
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
		return s, fmt.Errorf("%q is not a jump host: write user@host:port, with an IPv6 address in brackets", hop)
	}
	s.alias = parsed.Hostname()
	return s, nil
}

// expandHome leaves a path as it is if there is no home folder, so that the default files count as missing.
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

func appendNew(list []string, value string) []string {
	if slices.Contains(list, value) {
		return list
	}
	return append(list, value)
}
