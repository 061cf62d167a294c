package testbed

import (
	"context"

	"github.com/cluster-api-lathe/lathe/internal/sim/kubevirt"
	"github.com/cluster-api-lathe/lathe/internal/sim/oci"
	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
)

func (s *Sandbox) startVSphere(_ context.Context, options Options) (err error) {
	s.VCenter, err = vcenter.Start(vcenter.Options{BootTime: options.BootTime, OnBoot: s.onBoot, Guests: s.guestHost()})
	if err != nil {
		return err
	}
	s.cleanups = append(s.cleanups, s.VCenter.Close)
	s.addSite("vsphere", site{VSphere: map[string]string{
		"url":        s.VCenter.URL,
		"datacenter": vcenter.Datacenter,
		"username":   vcenter.Username,
		"password":   s.VCenter.Password(),
		"ca":         s.VCenter.CA(),
	}})
	return nil
}

func (s *Sandbox) startOCI(_ context.Context, options Options) error {
	cloud, err := oci.Start(
		oci.Options{BootTime: options.BootTime, WorkTime: options.BootTime / 5, OnBoot: s.onBoot, Guests: s.guestHost()},
	)
	if err != nil {
		return err
	}
	s.OCI = cloud
	s.cleanups = append(s.cleanups, cloud.Close)
	s.addSite("oci", site{
		Scopes: []string{cloud.OtherCompartment},
		OCI: map[string]any{
			"compartmentId": cloud.Compartment,
			"region":        oci.Region,
			"tenancy":       oci.Tenancy,
			"user":          oci.User,
			"fingerprint":   oci.Fingerprint,
			"key":           oci.Key(),
			"endpoints":     map[string]string{"all": cloud.URL},
			"ca":            cloud.CA(),
			"pollInterval":  "250ms",
		},
	})
	return nil
}

func (s *Sandbox) startKubeVirt(ctx context.Context, options Options) error {
	if !options.Kubernetes {
		return nil
	}
	settings := kubevirt.Options{BootTime: options.BootTime, OnBoot: s.onBoot, Guests: s.guestHost()}
	if options.Guests {
		settings.APIServerFlags = []string{"service-cluster-ip-range=" + guestServiceRange}
	}
	cluster, err := kubevirt.Start(settings)
	if err != nil {
		return err
	}
	s.cleanups = append(s.cleanups, func() {
		// The API server can take a minute to stop. An isolated one need not be stopped: it ends with this process, and its
		// files vanish with the mount namespace.
		if options.Guests {
			cluster.Freeze()
			return
		}
		if err := cluster.Close(); err != nil {
			options.Logger.Warn("could not stop the control plane", "error", err)
		}
	})
	s.Kubeconfig, err = s.writeFile("kubeconfig", cluster.Kubeconfig)
	if err != nil {
		return err
	}
	s.KubeVirt = cluster
	if err := cluster.AddCatalogue(ctx, "default"); err != nil {
		return err
	}
	s.addSite(
		"kubevirt",
		site{KubeVirt: map[string]string{"kubeconfig": s.Kubeconfig, "namespace": "default"}, Scopes: []string{"*"}},
	)
	return nil
}

func (s *Sandbox) onBoot(hostname, id string) {
	if s.nodes != nil {
		s.nodes.Booted(hostname, id)
	}
}
