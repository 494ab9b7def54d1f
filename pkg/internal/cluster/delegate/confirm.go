package delegate

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/pools"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
)

// runConfirmingNetworkPolicies runs an upgrade. A control plane cannot ask the user, so it stops before it changes anything, and
// returns the NetworkPolicies that it would begin to enforce. Once they are confirmed, the upgrade is sent again.
func runConfirmingNetworkPolicies(ctx context.Context, s *session.Session, api *management.Client, command management.Command, confirm pools.ConfirmPoliciesFunc) error {
	printed := sets.New[string]()
	err := api.Run(ctx, command, func(line string) {
		printed.Insert(line)
		s.Out.Print(line)
	})
	unconfirmed, ok := errors.AsType[*management.UnconfirmedError](err)
	if !ok {
		return err
	}
	if err := confirm(unconfirmed.Policies); err != nil {
		return err
	}
	command.Upgrade.ConfirmedPolicies = unconfirmed.Policies
	return api.Run(ctx, command, func(line string) {
		if !printed.Has(line) {
			s.Out.Print(line)
		}
	})
}
