package status

import (
	"context"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/retired"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
)

func (o *observed) findRetired(ctx context.Context, s *session.Session, desired *state.Desired) error {
	catalog, err := retired.Load(ctx, s.API, retired.Sources{Desired: desired})
	if err != nil {
		return err
	}
	pools, err := s.ListPools(ctx)
	if err != nil {
		return err
	}
	o.retired, err = catalog.Find(ctx, s.API, pools, retired.Options{SkipNamespaces: true, SkipPods: true})
	return err
}

// checkRetired reports what apply --prune would remove. What that keeps, such as a volume's data, is no warning.
func (o *observed) checkRetired() (findings []Finding) {
	if o.retired == nil {
		return nil
	}
	add := func(kind, name, object string) {
		findings = append(findings, Finding{
			Code: Retired, Severity: Warning, Object: object, Cause: "no image in use installs it any more",
			NextStep: "run yurtadm apply --prune to remove it", subjectKind: kind, subjectName: name,
		})
	}
	for _, d := range o.retired.Daemons {
		add("daemon", d.Key(), "UnitedDaemonSet "+d.Key())
	}
	for _, application := range o.retired.PoolApplications {
		add("per-pool application", application.Name, "PoolApplication "+application.Name)
	}
	for _, application := range o.retired.Applications {
		add("application", application.Name, "application "+application.Name)
	}
	for _, object := range o.retired.Objects {
		if name := render.DisplayName(object.Unstructured); !o.retired.IsPartOfApplication(object) {
			add("object", name, name)
		}
	}
	return findings
}
