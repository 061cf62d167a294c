package vsphere

import "github.com/cluster-api-lathe/lathe/server/internal/backend"

func open(settings, backend.Env) backend.Backend { panic("the vSphere backend cannot connect yet") }
