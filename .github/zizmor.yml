rules:
  # actionlint 1.7.12 refuses the `$/` that this asks for in place of `./`.
  self-repository:
    disable: true
  # A sweep's config chooses the image, and may pin it by its digest.
  unpinned-images:
    ignore: [sweep-job.yml]
