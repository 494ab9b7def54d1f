package clusterfile

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
)

// maxHosts is the most hosts that a cluster, or a list of addresses, may have.
const maxHosts = 10000

var (
	// Underscores are not DNS, but aliases in ~/.ssh/config have them. No name starts like a flag.
	hostName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}$`)
	// numeric is what can only have been meant as an IPv4 address or a range of them.
	numeric    = regexp.MustCompile(`^[0-9.-]+$`)
	spacedDash = regexp.MustCompile(`\s+-\s+`)

	errTooManyHosts = fmt.Errorf("more than %d hosts: split them over several clusters", maxHosts)
)

// ParseAddresses turns items such as "10.0.0.1, edge-7" and "10.0.0.1-10.0.0.9" into one address for
// each host, in order. Repeats are kept for Validate to report.
func ParseAddresses(list []string) ([]string, error) {
	var all []string
	for _, item := range list {
		for part := range strings.SplitSeq(item, ",") {
			words := strings.Fields(spacedDash.ReplaceAllString(part, "-"))
			if len(words) == 0 {
				return nil, fmt.Errorf("an address is empty in %q: look for a stray comma or an unset variable", strings.Join(list, ","))
			}
			for _, word := range words {
				addresses, err := expandAddress(word)
				if err != nil {
					return nil, err
				}
				if all = append(all, addresses...); len(all) > maxHosts {
					return nil, errTooManyHosts
				}
			}
		}
	}
	return all, nil
}

func expandAddress(word string) ([]string, error) {
	from, to, _ := strings.Cut(word, "-")
	first, errFirst := netip.ParseAddr(from)
	last, errLast := netip.ParseAddr(to)
	if errFirst != nil || errLast != nil {
		address, err := parseAddress(word)
		return []string{address}, err
	}
	first, last = first.Unmap(), last.Unmap()
	if first.Is4() != last.Is4() || first.Zone() != "" || last.Zone() != "" {
		return nil, fmt.Errorf("the ends of the range %q must both be IPv4 or both be IPv6, without a zone", word)
	}
	if last.Less(first) {
		return nil, fmt.Errorf("the range %q runs backwards: write %s-%s", word, last, first)
	}
	var addresses []string
	for ip := first; ip.IsValid() && !last.Less(ip); ip = ip.Next() {
		if len(addresses) == maxHosts {
			return nil, fmt.Errorf("the range %q holds %w", word, errTooManyHosts)
		}
		addresses = append(addresses, ip.String())
	}
	return addresses, nil
}

// parseAddress gives each IP address one spelling. A name keeps its letter case, as ~/.ssh/config may
// depend on it.
func parseAddress(word string) (string, error) {
	bare := word
	if strings.HasPrefix(word, "[") && strings.HasSuffix(word, "]") {
		bare = word[1 : len(word)-1]
	}
	ip, err := netip.ParseAddr(bare)
	switch {
	case err == nil && (ip.Zone() == "" || hostName.MatchString(ip.Zone())):
		return ip.Unmap().String(), nil
	case numeric.MatchString(word) && strings.Contains(word, "-"):
		return "", fmt.Errorf("%q is not a range: write both ends in full, as in 10.0.0.1-10.0.0.9", word)
	case numeric.MatchString(word):
		return "", fmt.Errorf("%q is not an IP address: write four numbers from 0 to 255, without leading zeros", word)
	case hostName.MatchString(word):
		return word, nil
	case strings.Contains(word, "@"):
		// What stands before the @ may hold a password.
		return "", fmt.Errorf("the address %q comes with a user: give that in the SSH settings", word[strings.LastIndex(word, "@")+1:])
	case strings.Contains(word, "/"):
		return "", fmt.Errorf("%q is not a host: list the addresses, or write a range such as 10.0.0.1-10.0.0.9", word)
	case strings.Count(word, ":") == 1 || strings.Contains(word, "]:"):
		return "", fmt.Errorf("the address %q has a port: give that in the SSH settings", word)
	}
	return "", fmt.Errorf("%q is neither an IP address nor a host name", word)
}
