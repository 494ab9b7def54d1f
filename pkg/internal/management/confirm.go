package management

import (
	"k8s.io/apimachinery/pkg/util/sets"
)

// UnconfirmedError is the result of an upgrade that would begin to enforce NetworkPolicies that the user has not
// confirmed.
type UnconfirmedError struct{ Policies []string }

// The text is shown only by an earlier yurtadm, or if a policy was created while the user was asked.
func (e *UnconfirmedError) Error() string {
	return "the upgrade would begin to enforce NetworkPolicies that were not confirmed. Nothing was changed.\nrun it again with the current version of yurtadm; --dry-run names them"
}

// CheckConfirmed returns an UnconfirmedError unless the user has confirmed all these policies.
func (u Upgrade) CheckConfirmed(policies []string) error {
	if !sets.New(u.ConfirmedPolicies...).HasAll(policies...) {
		return &UnconfirmedError{policies}
	}
	return nil
}
