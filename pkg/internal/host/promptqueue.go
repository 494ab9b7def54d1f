package host

import (
	"context"
	"fmt"
	"slices"
	"sync"
)

// promptQueue lets one login at a time prompt the user, and keeps the answers for the others.
type promptQueue struct {
	once sync.Once
	lock chan struct{}
	// passwords has the latest answer for each account.
	passwords map[string]string
	// declinedHosts has the hosts whose keys the user did not trust.
	declinedHosts map[string]bool
}

// run calls ask when no other prompt is active.
func (q *promptQueue) run(ctx context.Context, ask func() error) error {
	q.once.Do(func() {
		q.lock, q.passwords, q.declinedHosts = make(chan struct{}, 1), map[string]string{}, map[string]bool{}
	})
	select {
	case q.lock <- struct{}{}:
		defer func() { <-q.lock }()
	case <-ctx.Done():
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return ask()
}

// maxPrompts is how often the user is prompted for one secret.
const maxPrompts = 3

// passwordSource yields the passwords to try on one host: its last known one, those that were typed for the
// same user on other hosts, and then new prompts. If Login.Password is set, only that is tried.
type passwordSource struct {
	hop              *hop
	tried            []string
	reused, prompted int
}

func (g *passwordSource) hasMore() bool {
	return g.hop.password != "" && len(g.tried) == 0 ||
		g.hop.login.Prompter != nil && (g.hop.isJumpHost || g.hop.login.Password == "") && g.prompted < maxPrompts
}

// next returns "" when there are no more.
func (g *passwordSource) next(ctx context.Context, purpose string) (password string, err error) {
	h := g.hop
	if !g.hasMore() {
		return "", nil
	}
	defer func() { g.tried = append(g.tried, password) }()
	if h.password != "" && len(g.tried) == 0 {
		return h.password, nil
	}
	account, prompts := h.loginUser(), &h.dialer.prompts
	if h.isJumpHost {
		account += " " + h.endpoint()
	}
	err = prompts.run(ctx, func() (err error) {
		// Reuse at most two: the second covers a typo in the first answer, and more would lock the account.
		if latest, ok := prompts.passwords[account]; ok && g.reused < 2 && !slices.Contains(g.tried, latest) {
			g.reused, password = g.reused+1, latest
			return nil
		}
		g.prompted++
		password, err = h.login.Prompter.Secret(ctx, fmt.Sprintf("%s (%s@%s)", purpose, h.loginUser(), h.alias))
		if err == nil {
			prompts.passwords[account] = password
		}
		return err
	})
	if password == "" {
		g.prompted = maxPrompts
	}
	return password, err
}
