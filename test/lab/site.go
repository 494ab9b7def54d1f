//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

const (
	// firstRouterOctet is the last byte of the first site router's address on the lab's network. The last bytes
	// from firstHostOctet on belong to hosts.
	firstRouterOctet = gatewayOctet + 1
	maxSites         = firstHostOctet - firstRouterOctet
)

// SiteOptions describe a site and its uplink.
type SiteOptions struct {
	Name string `json:"name"`
	// Rate is in bits per second in each direction, or 0 for no limit.
	Rate int64 `json:"rate"`
	// Loss is the percentage of packets that are dropped in each direction.
	Loss float64 `json:"loss"`
}

func (o SiteOptions) validate() error {
	switch {
	case !validName.MatchString(o.Name):
		return fmt.Errorf("invalid site name %q: use letters, digits and dashes", o.Name)
	case o.Rate != 0 && o.Rate < 1000:
		return fmt.Errorf("invalid rate of %d bits per second: use 1000 or more, or 0 for no limit", o.Rate)
	case o.Loss >= 0 && o.Loss <= 100:
		return nil
	}
	return fmt.Errorf("invalid packet loss of %v%%: use 0 to 100", o.Loss)
}

// siteState is a site's part of lab.json.
type siteState struct {
	SiteOptions
	// Hosts are in the order of their addresses.
	Hosts []string `json:"hosts"`
	// Forwards identifies the hosts outside the site that it can reach, by the last byte of their initial
	// addresses.
	Forwards     []int `json:"forwards"`
	Disconnected bool  `json:"cut"`
}

// Site is the subnet 192.168.7.0/24 behind a NAT router that accepts no inbound connections.
type Site struct {
	Name string

	lab   *Lab
	index int
}

// AddSite creates a site with no hosts.
func (l *Lab) AddSite(ctx context.Context, options SiteOptions) (*Site, error) {
	s := &Site{Name: options.Name, lab: l}
	err := l.withLock(func() error {
		state, err := l.state()
		if err := errors.Join(err, options.validate()); err != nil {
			return err
		}
		if l.Site(s.Name) != nil {
			return errors.New("it already exists")
		}
		if s.index = len(state.Sites); s.index == maxSites {
			return fmt.Errorf("a lab can have at most %d sites", maxSites)
		}
		site := siteState{SiteOptions: options}
		if err := s.createRouter(); err != nil {
			return err
		}
		if err := errors.Join(s.applyRules(ctx, site), s.setRateLimit(ctx, site.Rate)); err != nil {
			return err
		}
		state.Sites = append(state.Sites, site)
		return writeState(l.path("lab.json"), state)
	})
	if err != nil {
		return nil, s.wrapError("add", err)
	}
	return s, nil
}

// Site returns the site of that name, or nil.
func (l *Lab) Site(name string) *Site {
	state, _ := l.state()
	if i := slices.IndexFunc(state.Sites, func(site siteState) bool { return site.Name == name }); i >= 0 {
		return &Site{Name: name, lab: l, index: i}
	}
	return nil
}

// AddHosts creates and boots hosts, and returns once they accept SSH logins. The Nth host of a site has the
// address 192.168.7.(10+N). Names must be unique in the whole lab, because Lab.Host finds these hosts too.
func (s *Site) AddHosts(ctx context.Context, names ...string) error {
	return s.lab.addHosts(ctx, s, nil, names)
}

// AddGuests is AddHosts for virtual machines.
func (s *Site) AddGuests(ctx context.Context, guest Guest, names ...string) error {
	return s.lab.addHosts(ctx, s, &guest, names)
}

// Forward lets the site reach a host on the lab's own network. It returns the IP:port at which the site reaches
// that host's API server. The host's image store is at the same IP, with a port that is 1004 higher
// (7447 minus 6443).
func (s *Site) Forward(h *Host) (string, error) {
	err := s.change("forward to "+h.Name+" from", func(site *siteState) error {
		if h.lan.behindNAT {
			return errors.New("that host is in a site, which accepts no inbound connections")
		}
		if !slices.Contains(site.Forwards, h.number) {
			site.Forwards = append(site.Forwards, h.number)
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%s:%d", forwardedAddress, forwardedPort(h.number)), nil
}

// Disconnect silently drops all traffic on the uplink until Reconnect. The site's hosts still reach each other.
func (s *Site) Disconnect() error {
	return s.change("disconnect", func(site *siteState) error { site.Disconnected = true; return nil })
}

// Reconnect undoes Disconnect.
func (s *Site) Reconnect() error {
	return s.change("reconnect", func(site *siteState) error { site.Disconnected = false; return nil })
}

// SetLink changes the uplink's rate and loss, which are as in SiteOptions. Connections stay open.
func (s *Site) SetLink(rate int64, loss float64) error {
	return s.change("set the link of", func(site *siteState) error {
		site.Rate, site.Loss = rate, loss
		if err := site.validate(); err != nil {
			return err
		}
		return s.setRateLimit(context.Background(), rate)
	})
}

func (s *Site) change(verb string, edit func(*siteState) error) error {
	return s.wrapError(verb, s.lab.withLock(func() error {
		state, err := s.lab.state()
		if err != nil {
			return err
		}
		site := &state.Sites[s.index]
		if err := edit(site); err != nil {
			return err
		}
		if err := s.applyRules(context.Background(), *site); err != nil {
			return err
		}
		return writeState(s.lab.path("lab.json"), state)
	}))
}

func (s *Site) wrapError(verb string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s site %s: %w", verb, s.Name, err)
}
