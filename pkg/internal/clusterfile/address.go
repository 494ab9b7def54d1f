package clusterfile

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
)

// maxHosts is the maximum number of hosts in a cluster or in a list of addresses.
const maxHosts = 10000

var (
	// Underscores are invalid in DNS, but aliases in ~/.ssh/config use them. A leading dash is rejected because
	// ssh would read it as a flag.
	hostNamePattern = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}$`)
	// numericPattern matches text that the user must have meant as an IPv4 address or address range.
	numericPattern    = regexp.MustCompile(`^[0-9.-]+$`)
	spacedDashPattern = regexp.MustCompile(`\s+-\s+`)

	errTooManyHosts = fmt.Errorf("more than %d hosts: split them across several clusters", maxHosts)
)

// ParseAddresses expands items such as "10.0.0.1, edge-7" and "10.0.0.1-10.0.0.9" into one address per host, in
// order. An address that is listed twice is kept twice, for Validate to report.
func ParseAddresses(list []string) ([]string, error) {
	var all []string
	for _, item := range list {
		for part := range strings.SplitSeq(item, ",") {
			words := strings.Fields(spacedDashPattern.ReplaceAllString(part, "-"))
			if len(words) == 0 {
				return nil, fmt.Errorf("an address is empty in %q: check for an extra comma or an unset variable", strings.Join(list, ","))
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
		return nil, fmt.Errorf("the start and end of the range %q must both be IPv4 or both be IPv6, without a zone", word)
	}
	if last.Less(first) {
		return nil, fmt.Errorf("the range %q is in reverse order: write %s-%s", word, last, first)
	}
	var addresses []string
	for ip := first; ip.IsValid() && !last.Less(ip); ip = ip.Next() {
		if len(addresses) == maxHosts {
			return nil, fmt.Errorf("the range %q contains %w", word, errTooManyHosts)
		}
		addresses = append(addresses, ip.String())
	}
	return addresses, nil
}

// parseAddress returns the canonical form of an IP address. A host name keeps its case, because ~/.ssh/config may
// depend on it.
func parseAddress(word string) (string, error) {
	unbracketed := word
	if strings.HasPrefix(word, "[") && strings.HasSuffix(word, "]") {
		unbracketed = word[1 : len(word)-1]
	}
	ip, err := netip.ParseAddr(unbracketed)
	switch {
	case err == nil && (ip.Zone() == "" || hostNamePattern.MatchString(ip.Zone())):
		return ip.Unmap().String(), nil
	case numericPattern.MatchString(word) && strings.Contains(word, "-"):
		return "", fmt.Errorf("%q is not a valid range: write both addresses in full, as in 10.0.0.1-10.0.0.9", word)
	case numericPattern.MatchString(word):
		return "", fmt.Errorf("%q is not a valid IP address: write four numbers from 0 to 255, without leading zeros", word)
	case hostNamePattern.MatchString(word):
		return word, nil
	case strings.Contains(word, "@"):
		// The text before the @ may contain a password.
		return "", fmt.Errorf("the address %q includes a user name: set the user in the SSH settings", word[strings.LastIndex(word, "@")+1:])
	case strings.Contains(word, "/"):
		return "", fmt.Errorf("%q is not a host address: list the addresses, or write a range such as 10.0.0.1-10.0.0.9", word)
	case strings.Count(word, ":") == 1 || strings.Contains(word, "]:"):
		return "", fmt.Errorf("the address %q includes a port: set the port in the SSH settings", word)
	}
	return "", fmt.Errorf("%q is neither an IP address nor a host name", word)
}
