// Package v1alpha1 has Lathe's Kubernetes kinds. They follow Cluster API's contract v1beta2.
//
// +kubebuilder:object:generate=true
// +groupName=infrastructure.cluster.x-k8s.io
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the API group and version of every kind in this package.
var GroupVersion = schema.GroupVersion{Group: "infrastructure.cluster.x-k8s.io", Version: "v1alpha1"}

// AddToScheme registers the kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion,
		&LatheCluster{}, &LatheClusterList{}, &LatheClusterTemplate{}, &LatheClusterTemplateList{},
		&LatheMachine{}, &LatheMachineList{}, &LatheMachineTemplate{}, &LatheMachineTemplateList{},
		&LatheClusterPlan{}, &LatheClusterPlanList{},
		&LatheRemediation{}, &LatheRemediationList{}, &LatheRemediationTemplate{}, &LatheRemediationTemplateList{},
		&LatheImportSource{}, &LatheImportSourceList{}, &LatheImport{}, &LatheImportList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
