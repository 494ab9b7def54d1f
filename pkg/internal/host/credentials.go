package host

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
)

// oneTimeCodePrompt matches a keyboard-interactive prompt that is not for the password.
var oneTimeCodePrompt = regexp.MustCompile(`(?i)code|token|\b[th]?otp\b|one-time|yubikey`)

// credentials are the keys and passwords to try for one login. A new connection continues with the next untried
// credential, because sshd disconnects after six failed attempts.
type credentials struct {
	hop    *hop
	stream *timeoutConn
	close  func()

	keys      []identity
	nextKey   int
	passwords passwordSource
	// password is the last one sent.
	password string
	// allowedMethods are the methods that the host last offered.
	allowedMethods []string
	attempts       int

	// triedNames lists the credentials that were tried, and problem is why one could not be used. Both are for errors.
	triedNames []string
	problem    error
}

func (h *hop) loadCredentials(ctx context.Context) (*credentials, error) {
	c := &credentials{hop: h, passwords: passwordSource{hop: h}, close: func() {}}
	var agentKeys []ssh.Signer
	// An agent that is missing or does not respond is treated as having no keys.
	if conn, err := (&net.Dialer{}).DialContext(ctx, "unix", h.agentSocket); err == nil {
		stop := context.AfterFunc(ctx, func() { conn.Close() })
		c.close = func() {
			stop()
			conn.Close()
		}
		_ = conn.SetDeadline(time.Now().Add(dialTimeout))
		agentKeys, _ = agent.NewClient(conn).Signers()
		// Signing may wait for the user to touch a hardware key.
		_ = conn.SetDeadline(time.Now().Add(5 * time.Minute))
	}
	var err error
	if c.keys, err = c.identities(ctx, agentKeys); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

// authCallback returns the function that chooses authentication methods for one connection.
func (c *credentials) authCallback(ctx context.Context, stream *timeoutConn) ssh.ClientAuthCallback {
	c.stream = stream
	var challenges int
	var stop error
	return func(state *ssh.ClientAuthContext) (ssh.AuthMethod, error) {
		// The SSH package treats any error as a wrong credential, and continues.
		if err := cmp.Or(stop, stream.failure()); err != nil {
			return nil, err
		}
		c.allowedMethods = state.AllowedMethods
		c.attempts++
		switch {
		case c.allows("publickey") && c.nextKey < len(c.keys):
			key := c.keys[c.nextKey]
			c.nextKey, c.triedNames = c.nextKey+1, appendUnique(c.triedNames, key.name)
			return ssh.PublicKeys(key.Signer), nil
		case c.allows("password") && c.passwords.hasMore():
			return ssh.PasswordCallback(func() (password string, err error) {
				password, stop = c.nextPassword(ctx)
				return password, stop
			}), nil
		case c.allows("keyboard-interactive") && challenges < 2*maxPrompts &&
			(c.passwords.hasMore() || challenges == 0 && len(state.PartialSuccessMethods) > 0):
			challenges++
			answer := c.challengeResponder(ctx)
			return ssh.KeyboardInteractive(func(_, instruction string, questions []string, echo []bool) (answers []string, err error) {
				answers = make([]string, len(questions))
				for i := 0; i < len(questions) && stop == nil; i++ {
					answers[i], stop = answer(instruction, questions[i], echo[i])
				}
				return answers, stop
			}), nil
		}
		return nil, c.authError()
	}
}

func (c *credentials) allows(method string) bool { return slices.Contains(c.allowedMethods, method) }

func (c *credentials) nextPassword(ctx context.Context) (string, error) {
	// Unless a known password is next, the user may be prompted, so the read timeout must not run.
	if c.hop.password == "" || len(c.passwords.tried) > 0 {
		defer c.stream.suspendTimeout()()
	}
	password, err := c.passwords.next(ctx, "Password")
	if err != nil {
		return "", permanentErrorf("cannot prompt for the password: %w", err)
	}
	if password == "" {
		return "", c.authError()
	}
	c.password, c.triedNames = password, appendUnique(c.triedNames, "the password")
	return password, nil
}

// challengeResponder answers the first hidden prompt with the password, whatever its language, and passes all
// other prompts to the user.
func (c *credentials) challengeResponder(ctx context.Context) func(instruction, question string, echo bool) (string, error) {
	h, sent := c.hop, false
	return func(instruction, question string, echo bool) (answer string, err error) {
		if !sent && !echo && !oneTimeCodePrompt.MatchString(question) {
			sent = true
			return c.nextPassword(ctx)
		}
		question = strings.Trim(stripControlChars(instruction+" "+question), " :")
		if h.login.Prompter == nil {
			return "", permanentErrorf("the SSH login as %s prompts for %q\nrun this command in a terminal", h.loginUser(), question)
		}
		defer c.stream.suspendTimeout()()
		c.triedNames = appendUnique(c.triedNames, "the keyboard-interactive responses")
		err = h.dialer.prompts.run(ctx, func() (err error) {
			answer, err = h.login.Prompter.Secret(ctx, fmt.Sprintf("(%s on %s) %s", h.loginUser(), h.alias, question))
			return err
		})
		if err != nil {
			return "", permanentErrorf("cannot prompt for %q: %w", question, err)
		}
		return answer, nil
	}
}

// hasMore reports whether another connection would have anything new to try.
func (c *credentials) hasMore() bool {
	return c.allows("publickey") && c.nextKey < len(c.keys) ||
		(c.allows("password") || c.allows("keyboard-interactive")) && c.passwords.hasMore()
}

// reset starts again from the first credential, because the last one may not have reached the host.
func (c *credentials) reset() { c.nextKey, c.passwords = 0, passwordSource{hop: c.hop} }

func (c *credentials) recordProblem(problem error) { c.problem = cmp.Or(problem, c.problem) }

func (c *credentials) authError() error {
	user, advice := c.hop.loginUser(), "specify the correct user and key with --ssh-user and --ssh-key"
	if c.hop.isJumpHost {
		advice = "set its User and IdentityFile in ~/.ssh/config"
	}
	switch {
	case c.problem != nil:
		return permanentErrorf("SSH authentication failed for %s: %w", user, c.problem)
	case len(c.triedNames) > 0:
		return permanentErrorf("SSH authentication failed for %s with %s\n%s", user, strings.Join(c.triedNames, ", "), advice)
	case c.allows("password") || c.allows("keyboard-interactive"):
		return permanentErrorf("there is no SSH key or password to log in with\n%s, or run this command in a terminal", advice)
	}
	return permanentErrorf("there is no SSH key to log in with\n%s, or add a key to ssh-agent", advice)
}
