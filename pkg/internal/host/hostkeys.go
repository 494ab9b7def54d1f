package host

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
)

// checkHostKeys makes config accept only a key that is known, certified, or trusted by the user.
func (h *hop) checkHostKeys(ctx context.Context, config *ssh.ClientConfig, stream *watched) error {
	known, err := h.knownKeys(h.knownAs())
	if err != nil {
		return err
	}
	config.HostKeyAlgorithms = hostKeyAlgorithms(known)
	config.HostKeyCallback = func(_ string, _ net.Addr, key ssh.PublicKey) error {
		if trusted, err := h.judge(key); trusted || err != nil {
			return err
		}
		defer stream.pause()()
		return h.dialer.prompts.run(ctx, func() error {
			// Another login may have asked meanwhile.
			if trusted, err := h.judge(key); trusted || err != nil {
				return err
			}
			return h.meet(ctx, plainKey(key))
		})
	}
	return nil
}

// knownAs returns the host's name in known_hosts.
func (h *hop) knownAs() string {
	if h.hostKeyAlias != "" || h.loginPort() == 22 {
		return cmp.Or(h.hostKeyAlias, h.host())
	}
	return fmt.Sprintf("[%s]:%d", h.host(), h.loginPort())
}

// hostsFile returns where new keys go.
func (h *hop) hostsFile() string {
	if len(h.knownHosts) == 0 {
		return os.DevNull
	}
	return h.knownHosts[0]
}

func (h *hop) knownKeys(name string) ([]knownKey, error) {
	return h.dialer.known.lookUp(name, appendNew(slices.Concat(h.knownHosts, h.globalKnownHosts), h.hostsFile()))
}

// judge returns false and no error for a host of which nothing is known.
func (h *hop) judge(key ssh.PublicKey) (trusted bool, err error) {
	own, err := h.knownKeys(h.knownAs())
	if err != nil {
		return false, err
	}
	old := slices.IndexFunc(own, func(k knownKey) bool { return k.marker == "" })
	known, principal := own, cmp.Or(h.hostKeyAlias, h.host())
	if old < 0 && principal != h.knownAs() {
		// As in ssh, a line without a port can vouch for a host on any port, but not speak against it.
		portless, err := h.knownKeys(principal)
		if err != nil {
			return false, err
		}
		known = slices.Concat(own, portless)
	}
	find := func(marker string, key ssh.PublicKey) int {
		return slices.IndexFunc(known, func(k knownKey) bool { return k.marker == marker && sameKey(k.key, key) })
	}

	certificate, certified := key.(*ssh.Certificate)
	key = plainKey(key)
	revoked := find("revoked", key)
	if certified {
		revoked = max(revoked, find("revoked", certificate), find("revoked", certificate.SignatureKey))
	}
	switch {
	case revoked >= 0:
		return false, refuse("its host key (%s) is revoked by %s\ngive the host a new key", fingerprint(key), known[revoked].where)
	case find("", key) >= 0:
		return true, nil
	case certified && certificate.CertType == ssh.HostCert && find("cert-authority", certificate.SignatureKey) >= 0:
		if err := new(ssh.CertChecker).CheckCert(listedAs(principal, certificate), certificate); err != nil {
			return false, refuse("its host certificate is not valid: %w\nsign its key again, for the name %s", err, principal)
		}
		return true, nil
	case old >= 0:
		return false, refuse("its host key (%s) differs from the one in %s\n"+
			"someone may be posing as the host; if it was reinstalled, remove the old key with ssh-keygen -R '%s'",
			fingerprint(key), own[old].where, h.knownAs())
	}
	return false, nil
}

// listedAs returns the principal of a host certificate that stands for a name, or else the name. As in
// current OpenSSH each is a pattern, but none is a negation.
func listedAs(name string, certificate *ssh.Certificate) string {
	for _, pattern := range certificate.ValidPrincipals {
		if !strings.HasPrefix(pattern, "!") && matches(name, []string{pattern}) {
			return pattern
		}
	}
	return name
}

// meet decides on a host that is new. The caller has its turn in the promptQueue.
func (h *hop) meet(ctx context.Context, key ssh.PublicKey) error {
	name, declined := h.knownAs(), h.dialer.prompts.declined
	trusted := slices.Contains([]string{"accept-new", "no", "off", "false"}, h.strictHostKeys)
	if !trusted && !declined[name] && !isYes(h.strictHostKeys) && h.login.Prompter != nil {
		var err error
		trusted, err = h.login.Prompter.Confirm(ctx, fmt.Sprintf("The host %s is new. Its key is %s.\nTrust it?", name, fingerprint(key)))
		if err != nil {
			return refuse("cannot ask about its host key: %w", err)
		}
		declined[name] = !trusted
	}
	if !trusted {
		return refuse("its host key (%s) is not in %s\n"+
			"log in once with ssh and check the key, or name another file with --known-hosts", fingerprint(key), h.hostsFile())
	}
	if err := h.dialer.known.add(h.hostsFile(), name, key, isYes(h.hashedHosts)); err != nil {
		return refuse("cannot save its host key: %w\nname another file with --known-hosts", err)
	}
	return nil
}

// hostKeyAlgorithms puts first the kinds of key that we know, which avoids a false mismatch with another kind.
func hostKeyAlgorithms(known []knownKey) []string {
	rank := func(algorithm string) int {
		certified := strings.Contains(algorithm, "-cert-")
		kind := algorithm
		if algorithm == ssh.KeyAlgoRSASHA256 || algorithm == ssh.KeyAlgoRSASHA512 {
			kind = ssh.KeyAlgoRSA
		}
		switch {
		case certified && slices.ContainsFunc(known, func(k knownKey) bool { return k.marker == "cert-authority" }):
			return -1
		case slices.ContainsFunc(known, func(k knownKey) bool { return k.marker == "" && k.key.Type() == kind }):
			return 0
		case certified:
			return 1
		case kind == ssh.KeyAlgoED25519:
			return 2
		}
		return 3
	}
	algorithms := ssh.SupportedAlgorithms().HostKeys
	slices.SortStableFunc(algorithms, func(a, b string) int { return rank(a) - rank(b) })
	return algorithms
}

func plainKey(key ssh.PublicKey) ssh.PublicKey {
	if certificate, ok := key.(*ssh.Certificate); ok {
		return certificate.Key
	}
	return key
}

func fingerprint(key ssh.PublicKey) string { return key.Type() + " " + ssh.FingerprintSHA256(key) }
