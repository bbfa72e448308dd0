# Rolls a model out in batches, to devices that need only SSH and a shell.
#
#   edge build net.onnx --board rpi5 --installer -o net.run
#   ansible-playbook -i inventory rollout.yml -e edge_installer=$PWD/net.run
#
# For mixed boards, set edge_installer for each group in the inventory.
- name: Roll out an Edgewright installer
  hosts: "{{ edge_hosts | default('all') }}"
  gather_facts: false  # that would need Python on the device
  # The first batch is the canary: its failure stops the rest.
  serial: "{{ edge_batches | default([1, '10%', '50%']) }}"
  max_fail_percentage: "{{ edge_max_fail_percentage | default(20) }}"
  vars:
    ansible_ssh_transfer_method: piped  # works without SFTP
    ansible_ssh_use_tty: false
  tasks:
    - name: Require a plain file name, since Ansible hands it to the device's shell unquoted
      ansible.builtin.assert:
        that:
          - edge_installer | basename is match('[\w.+-]+\Z')
          - edge_installer is not search("'")
        fail_msg: Name the installer with letters, digits, dots and dashes, in a folder with no apostrophe.
        quiet: true

    - name: Install, check and activate
      ansible.builtin.script:
        cmd: "{{ edge_installer | quote }}"
        executable: /bin/sh  # the temporary folder may be mounted noexec
      environment:
        EDGE_REMOTE_DIR: "{{ edge_remote_dir | default('') }}"
      timeout: "{{ edge_timeout | default(1800) }}"
      register: edge_install
      changed_when: "'activated' in edge_install.stdout_lines"
