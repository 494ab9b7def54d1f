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

// configureHostKeyCheck makes config accept only a key that is known, certified, or trusted by the user.
func (h *hop) configureHostKeyCheck(ctx context.Context, config *ssh.ClientConfig, stream *timeoutConn) error {
	known, err := h.knownKeys(h.knownHostsName())
	if err != nil {
		return err
	}
	config.HostKeyAlgorithms = hostKeyAlgorithms(known)
	config.HostKeyCallback = func(_ string, _ net.Addr, key ssh.PublicKey) error {
		if trusted, err := h.verifyHostKey(key); trusted || err != nil {
			return err
		}
		defer stream.suspendTimeout()()
		return h.dialer.prompts.run(ctx, func() error {
			// Another login may have prompted in the meantime.
			if trusted, err := h.verifyHostKey(key); trusted || err != nil {
				return err
			}
			return h.acceptNewHostKey(ctx, keyWithoutCertificate(key))
		})
	}
	return nil
}

// knownHostsName returns the host's name in known_hosts.
func (h *hop) knownHostsName() string {
	if h.hostKeyAlias != "" || h.loginPort() == 22 {
		return cmp.Or(h.hostKeyAlias, h.host())
	}
	return fmt.Sprintf("[%s]:%d", h.host(), h.loginPort())
}

// writableKnownHostsFile returns the file to which new keys are added.
func (h *hop) writableKnownHostsFile() string {
	if len(h.knownHosts) == 0 {
		return os.DevNull
	}
	return h.knownHosts[0]
}

func (h *hop) knownKeys(name string) ([]knownKey, error) {
	return h.dialer.knownHosts.lookup(name, appendUnique(slices.Concat(h.knownHosts, h.globalKnownHosts), h.writableKnownHostsFile()))
}

// verifyHostKey returns false and no error for an unknown host.
func (h *hop) verifyHostKey(key ssh.PublicKey) (trusted bool, err error) {
	exactMatches, err := h.knownKeys(h.knownHostsName())
	if err != nil {
		return false, err
	}
	// A known_hosts line without a marker (@cert-authority or @revoked) holds a host's key.
	old := slices.IndexFunc(exactMatches, func(k knownKey) bool { return k.marker == "" })
	known, principal := exactMatches, cmp.Or(h.hostKeyAlias, h.host())
	if old < 0 && principal != h.knownHostsName() {
		// As in ssh, a line without a port can match a host on any port, but never causes a mismatch.
		portless, err := h.knownKeys(principal)
		if err != nil {
			return false, err
		}
		known = slices.Concat(exactMatches, portless)
	}
	find := func(marker string, key ssh.PublicKey) int {
		return slices.IndexFunc(known, func(k knownKey) bool { return k.marker == marker && sameKey(k.key, key) })
	}

	certificate, certified := key.(*ssh.Certificate)
	key = keyWithoutCertificate(key)
	revoked := find("revoked", key)
	if certified {
		revoked = max(revoked, find("revoked", certificate), find("revoked", certificate.SignatureKey))
	}
	switch {
	case revoked >= 0:
		return false, permanentErrorf("its host key (%s) is revoked by %s\ngenerate a new host key", fingerprint(key), known[revoked].location)
	case find("", key) >= 0:
		return true, nil
	case certified && certificate.CertType == ssh.HostCert && find("cert-authority", certificate.SignatureKey) >= 0:
		if err := new(ssh.CertChecker).CheckCert(matchPrincipal(principal, certificate), certificate); err != nil {
			return false, permanentErrorf("its host certificate is not valid: %w\nsign its key again, for the name %s", err, principal)
		}
		return true, nil
	case old >= 0:
		return false, permanentErrorf("its host key (%s) differs from the one in %s\n"+
			"this may be a man-in-the-middle attack; if the host was reinstalled, remove the old key with ssh-keygen -R '%s'",
			fingerprint(key), exactMatches[old].location, h.knownHostsName())
	}
	return false, nil
}

// matchPrincipal returns the principal of a host certificate that matches name, or else name. As in current
// OpenSSH, principals are patterns, but cannot be negated.
func matchPrincipal(name string, certificate *ssh.Certificate) string {
	for _, pattern := range certificate.ValidPrincipals {
		if !strings.HasPrefix(pattern, "!") && matchesPatterns(name, []string{pattern}) {
			return pattern
		}
	}
	return name
}

// acceptNewHostKey decides whether to trust an unknown host, and saves its key. Call it inside promptQueue.run.
func (h *hop) acceptNewHostKey(ctx context.Context, key ssh.PublicKey) error {
	name, declined := h.knownHostsName(), h.dialer.prompts.declinedHosts
	trusted := slices.Contains([]string{"accept-new", "no", "off", "false"}, h.strictHostKeys)
	if !trusted && !declined[name] && !isYes(h.strictHostKeys) && h.login.Prompter != nil {
		var err error
		trusted, err = h.login.Prompter.Confirm(ctx, fmt.Sprintf("The host %s is not in known_hosts. Its key is %s.\nTrust it?", name, fingerprint(key)))
		if err != nil {
			return permanentErrorf("cannot prompt to confirm its host key: %w", err)
		}
		declined[name] = !trusted
	}
	if !trusted {
		return permanentErrorf("its host key (%s) is not in %s\n"+
			"log in once with ssh and check the key, or specify another file with --known-hosts", fingerprint(key), h.writableKnownHostsFile())
	}
	if err := h.dialer.knownHosts.add(h.writableKnownHostsFile(), name, key, isYes(h.hashKnownHosts)); err != nil {
		return permanentErrorf("cannot save its host key: %w\nspecify another file with --known-hosts", err)
	}
	return nil
}

// hostKeyAlgorithms puts the types of the known keys first, which avoids a false mismatch with a key of another type.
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

func keyWithoutCertificate(key ssh.PublicKey) ssh.PublicKey {
	if certificate, ok := key.(*ssh.Certificate); ok {
		return certificate.Key
	}
	return key
}

func fingerprint(key ssh.PublicKey) string { return key.Type() + " " + ssh.FingerprintSHA256(key) }
