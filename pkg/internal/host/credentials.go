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

// oneTimeCode matches a keyboard-interactive question that the password does not answer.
var oneTimeCode = regexp.MustCompile(`(?i)code|token|\b[th]?otp\b|one-time|yubikey`)

// credentials are the ways in which one login is tried. They keep their place from one connection
// to the next, as sshd hangs up after six wrong ones.
type credentials struct {
	hop    *hop
	stream *watched
	close  func()

	keys      []identity
	nextKey   int
	passwords guesses
	// password is the last one sent.
	password string
	// allowed are the methods that the host last offered.
	allowed []string
	tries   int

	// names says what was tried, and problem what could not be, for errors.
	names   []string
	problem error
}

func (h *hop) loadCredentials(ctx context.Context) (*credentials, error) {
	c := &credentials{hop: h, passwords: guesses{hop: h}, close: func() {}}
	var held []ssh.Signer
	// An agent that is absent or stuck holds no keys.
	if conn, err := (&net.Dialer{}).DialContext(ctx, "unix", h.agent); err == nil {
		stop := context.AfterFunc(ctx, func() { conn.Close() })
		c.close = func() {
			stop()
			conn.Close()
		}
		_ = conn.SetDeadline(time.Now().Add(dialTimeout))
		held, _ = agent.NewClient(conn).Signers()
		// A signature may wait for a touch.
		_ = conn.SetDeadline(time.Now().Add(5 * time.Minute))
	}
	var err error
	if c.keys, err = c.identities(ctx, held); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

// over returns the chooser of methods for one connection.
func (c *credentials) over(ctx context.Context, stream *watched) ssh.ClientAuthCallback {
	c.stream = stream
	var dialogues int
	var stop error
	return func(state *ssh.ClientAuthContext) (ssh.AuthMethod, error) {
		// The SSH package takes any error for a wrong credential, and goes on.
		if err := cmp.Or(stop, stream.failure()); err != nil {
			return nil, err
		}
		c.allowed = state.AllowedMethods
		c.tries++
		switch {
		case c.allows("publickey") && c.nextKey < len(c.keys):
			key := c.keys[c.nextKey]
			c.nextKey, c.names = c.nextKey+1, appendNew(c.names, key.name)
			return ssh.PublicKeys(key.Signer), nil
		case c.allows("password") && c.passwords.remain():
			return ssh.PasswordCallback(func() (password string, err error) {
				password, stop = c.nextPassword(ctx)
				return password, stop
			}), nil
		case c.allows("keyboard-interactive") && dialogues < 2*maxAsks &&
			(c.passwords.remain() || dialogues == 0 && len(state.PartialSuccessMethods) > 0):
			dialogues++
			answer := c.dialogue(ctx)
			return ssh.KeyboardInteractive(func(_, instruction string, questions []string, shown []bool) (answers []string, err error) {
				answers = make([]string, len(questions))
				for i := 0; i < len(questions) && stop == nil; i++ {
					answers[i], stop = answer(instruction, questions[i], shown[i])
				}
				return answers, stop
			}), nil
		}
		return nil, c.refused()
	}
}

func (c *credentials) allows(method string) bool { return slices.Contains(c.allowed, method) }

func (c *credentials) nextPassword(ctx context.Context) (string, error) {
	if c.hop.password == "" || len(c.passwords.tried) > 0 {
		defer c.stream.pause()()
	}
	password, err := c.passwords.next(ctx, "Password")
	if err != nil {
		return "", refuse("cannot ask for the password: %w", err)
	}
	if password == "" {
		return "", c.refused()
	}
	c.password, c.names = password, appendNew(c.names, "the password")
	return password, nil
}

// dialogue answers the first hidden question with the password, in whatever language it is put,
// and leaves all others to the user.
func (c *credentials) dialogue(ctx context.Context) func(instruction, question string, shown bool) (string, error) {
	h, sent := c.hop, false
	return func(instruction, question string, shown bool) (answer string, err error) {
		if !sent && !shown && !oneTimeCode.MatchString(question) {
			sent = true
			return c.nextPassword(ctx)
		}
		question = strings.Trim(printable(instruction+" "+question), " :")
		if h.login.Prompter == nil {
			return "", refuse("the login of %s asks %q\nrun this on a terminal", h.loginUser(), question)
		}
		defer c.stream.pause()()
		c.names = appendNew(c.names, "the answers")
		err = h.dialer.prompts.run(ctx, func() (err error) {
			answer, err = h.login.Prompter.Secret(ctx, fmt.Sprintf("(%s on %s) %s", h.loginUser(), h.alias, question))
			return err
		})
		if err != nil {
			return "", refuse("cannot ask %q: %w", question, err)
		}
		return answer, nil
	}
}

// remain reports whether another connection would have anything new to try.
func (c *credentials) remain() bool {
	return c.allows("publickey") && c.nextKey < len(c.keys) ||
		(c.allows("password") || c.allows("keyboard-interactive")) && c.passwords.remain()
}

// rewind forgets which credentials were used up, as the last of them may never have arrived.
func (c *credentials) rewind() { c.nextKey, c.passwords = 0, guesses{hop: c.hop} }

func (c *credentials) note(problem error) { c.problem = cmp.Or(problem, c.problem) }

func (c *credentials) refused() error {
	user, advice := c.hop.loginUser(), "name the right user and key with --ssh-user and --ssh-key"
	if c.hop.jump {
		advice = "give it the right User and IdentityFile in ~/.ssh/config"
	}
	switch {
	case c.problem != nil:
		return refuse("refused the login of %s: %w", user, c.problem)
	case len(c.names) > 0:
		return refuse("refused the login of %s with %s\n%s", user, strings.Join(c.names, ", "), advice)
	case c.allows("password") || c.allows("keyboard-interactive"):
		return refuse("there is no SSH key or password to log in with\n%s, or run this on a terminal", advice)
	}
	return refuse("there is no SSH key to log in with\n%s, or add a key to the agent", advice)
}
