package host

import (
	"context"
	"fmt"
	"slices"
	"sync"
)

// promptQueue lets one login at a time ask the user, and keeps the answers for the others.
type promptQueue struct {
	once sync.Once
	turn chan struct{}
	// passwords has the latest answer for each account.
	passwords map[string]string
	declined  map[string]bool
}

// run calls ask when no other question is open.
func (q *promptQueue) run(ctx context.Context, ask func() error) error {
	q.once.Do(func() {
		q.turn, q.passwords, q.declined = make(chan struct{}, 1), map[string]string{}, map[string]bool{}
	})
	select {
	case q.turn <- struct{}{}:
		defer func() { <-q.turn }()
	case <-ctx.Done():
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return ask()
}

// maxAsks is how often the user is asked for one secret.
const maxAsks = 3

// guesses are the passwords to try on one host: the one it has, those that were typed for the same
// user on other hosts, and then the user's answers. A password that was given is the only guess.
type guesses struct {
	hop             *hop
	tried           []string
	borrowed, asked int
}

func (g *guesses) remain() bool {
	return g.hop.password != "" && len(g.tried) == 0 ||
		g.hop.login.Prompter != nil && (g.hop.jump || g.hop.login.Password == "") && g.asked < maxAsks
}

// next returns "" when there are no more.
func (g *guesses) next(ctx context.Context, purpose string) (password string, err error) {
	h := g.hop
	if !g.remain() {
		return "", nil
	}
	defer func() { g.tried = append(g.tried, password) }()
	if h.password != "" && len(g.tried) == 0 {
		return h.password, nil
	}
	account, prompts := h.loginUser(), &h.dialer.prompts
	if h.jump {
		account += " " + h.endpoint()
	}
	err = prompts.run(ctx, func() (err error) {
		// A second loan covers a slip in the first answer. More would lock the account.
		if latest, ok := prompts.passwords[account]; ok && g.borrowed < 2 && !slices.Contains(g.tried, latest) {
			g.borrowed, password = g.borrowed+1, latest
			return nil
		}
		g.asked++
		password, err = h.login.Prompter.Secret(ctx, fmt.Sprintf("%s of %s on %s", purpose, h.loginUser(), h.alias))
		if err == nil {
			prompts.passwords[account] = password
		}
		return err
	})
	if password == "" {
		g.asked = maxAsks
	}
	return password, err
}
