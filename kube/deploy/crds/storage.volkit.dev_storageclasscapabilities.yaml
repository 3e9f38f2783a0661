---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: storageclasscapabilities.storage.volkit.dev
spec:
  group: storage.volkit.dev
  names:
    kind: StorageClassCapability
    listKind: StorageClassCapabilityList
    plural: storageclasscapabilities
    shortNames:
    - sccap
    singular: storageclasscapability
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.provisioner
      name: Provisioner
      type: string
    - jsonPath: .spec.answers.create.answer
      name: Create
      type: string
    - jsonPath: .spec.answers.expand.answer
      name: Expand
      type: string
    - jsonPath: .spec.answers.expand-online.answer
      name: Online
      type: string
    - jsonPath: .spec.answers.clone.answer
      name: Clone
      type: string
    - jsonPath: .spec.answers.snapshot.answer
      name: Snapshot
      type: string
    - jsonPath: .spec.answers.block.answer
      name: Block
      type: string
    - jsonPath: .spec.answers.ReadWriteMany.answer
      name: RWX
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: StorageClassCapability is what the StorageClass of the same name
          can do.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: StorageClassCapabilitySpec is what a driver offers, narrowed
              by a class's policy.
            properties:
              answers:
                additionalProperties:
                  description: Answer is yes, no or unknown, with the reason.
                  properties:
                    answer:
                      description: Answer must be quoted in YAML, where a bare yes
                        or no is a boolean.
                      enum:
                      - "yes"
                      - "no"
                      - unknown
                      type: string
                    reason:
                      description: Reason names what decided it, and what would change
                        it.
                      maxLength: 4096
                      type: string
                    unreachable:
                      description: Unreachable marks an unknown that is due to a driver
                        which could not be asked.
                      type: boolean
                  required:
                  - answer
                  type: object
                description: Answers has every feature.
                maxProperties: 64
                type: object
              features:
                description: Features is the short form of the answers. A boolean
                  that is absent is unknown.
                properties:
                  snapshot:
                    description: SnapshotFeatures is the short form of the answers
                      about snapshots.
                    properties:
                      create:
                        type: boolean
                      list:
                        type: boolean
                    type: object
                  topology:
                    type: boolean
                  volume:
                    description: VolumeFeatures is the short form of the answers about
                      volumes.
                    properties:
                      attach:
                        type: boolean
                      clone:
                        type: boolean
                      create:
                        type: boolean
                      expandMode:
                        description: 'ExpandMode is UNKNOWN also where volumes cannot
                          grow: the answer "expand" tells which.'
                        enum:
                        - UNKNOWN
                        - OFFLINE
                        - ONLINE
                        type: string
                      list:
                        type: boolean
                      stats:
                        type: boolean
                    type: object
                type: object
              provisioner:
                minLength: 1
                type: string
            required:
            - provisioner
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources: {}
